#include "tls/site.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

/* For TLS 1.2, only what RFC 9113 §9.2.2 allows: ephemeral keys and AEAD. */
#define TLS12_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

#define NO_CERTIFICATE "it holds no PEM certificate (-----BEGIN CERTIFICATE-----)"
#define WRONG_KEY "it is not the key of this certificate"

/* Without this, OpenSSL would prompt on the terminal. */
static int refuse_passphrase(char *out, int size, int is_writing, void *was_asked) {
    *(bool *)was_asked = true;
    return -1;
}

static bool explain(struct tls_failure *failure, const char *otherwise) {
    char storage[96];
    unsigned long error = ERR_peek_error();
    int reason = ERR_GET_REASON(error);
    const char *cause = otherwise;
    if (ERR_SYSTEM_ERROR(error))
        cause = strerror_r(reason, storage, sizeof storage);
    else if (ERR_GET_LIB(error) == ERR_LIB_SSL && reason != SSL_R_NO_CERTIFICATE_ASSIGNED)
        cause = ERR_reason_error_string(error); /* Such as a key that is too short. */
    else if (ERR_GET_LIB(error) == ERR_LIB_X509 && failure->file == TLS_FILE_KEY)
        cause = WRONG_KEY;
    snprintf(failure->cause, sizeof failure->cause, "%s", cause ? cause : otherwise);
    ERR_clear_error();
    return false;
}

static bool load_identity(SSL_CTX *openssl, const struct tls_files *files,
                          struct tls_failure *failure) {
    if (SSL_CTX_use_certificate_chain_file(openssl, files->cert) != 1)
        return explain(failure, NO_CERTIFICATE);
    failure->file = TLS_FILE_KEY;
    bool is_encrypted = false;
    SSL_CTX_set_default_passwd_cb(openssl, refuse_passphrase);
    SSL_CTX_set_default_passwd_cb_userdata(openssl, &is_encrypted);
    int loaded = SSL_CTX_use_PrivateKey_file(openssl, files->key, SSL_FILETYPE_PEM);
    SSL_CTX_set_default_passwd_cb_userdata(openssl, NULL);
    if (loaded != 1)
        return explain(failure, is_encrypted
                                    ? "it has a passphrase; remove that with `openssl pkey`"
                                    : "it holds no PEM key (-----BEGIN PRIVATE KEY-----)");
    return SSL_CTX_check_private_key(openssl) == 1 || explain(failure, WRONG_KEY);
}

static bool load_trust(SSL_CTX *openssl, const char *ca, bool is_server,
                       struct tls_failure *failure) {
    failure->file = TLS_FILE_CA;
    SSL_CTX_set_verify(openssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (!ca)
        return SSL_CTX_set_default_verify_paths(openssl);
    /* Whatever the file holds is trusted, be it a root, an intermediate or the peer itself. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(openssl), X509_V_FLAG_PARTIAL_CHAIN);
    if (!SSL_CTX_load_verify_file(openssl, ca))
        return explain(failure, NO_CERTIFICATE);
    if (is_server) /* So that a client with several certificates can choose. */
        SSL_CTX_set_client_CA_list(openssl, SSL_load_client_CA_file(ca));
    return true;
}

/* By XOR, so that the order of a bundle does not matter. A store holds no certificate twice. */
static bool mix_in(unsigned char digest[SHA256_DIGEST_LENGTH], X509 *certificate) {
    unsigned char own[SHA256_DIGEST_LENGTH] = {0};
    bool is_known = !certificate || X509_digest(certificate, EVP_sha256(), own, NULL);
    for (size_t i = 0; i < sizeof own; i++)
        digest[i] ^= own[i];
    return is_known;
}

static bool take_digests(struct tls_site *site) {
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(site->openssl, &chain);
    bool is_known = mix_in(site->chain, SSL_CTX_get0_certificate(site->openssl));
    for (int i = 0; i < sk_X509_num(chain); i++)
        is_known &= mix_in(site->chain, sk_X509_value(chain, i));
    STACK_OF(X509_OBJECT) *trusted = X509_STORE_get0_objects(SSL_CTX_get_cert_store(site->openssl));
    for (int i = 0; i < sk_X509_OBJECT_num(trusted); i++)
        is_known &= mix_in(site->trust, X509_OBJECT_get0_X509(sk_X509_OBJECT_value(trusted, i)));
    return is_known;
}

bool tls_site_init(struct tls_site *site, const struct tls_files *files, bool is_server,
                   struct tls_failure *failure) {
    ERR_clear_error();
    failure->file = TLS_FILE_CERTIFICATE;
    SSL_CTX *openssl = site->openssl =
        SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());
    if (!openssl || !SSL_CTX_set_min_proto_version(openssl, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(openssl, TLS12_CIPHERS))
        return false;
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    /* The chain that is sent is the one in `cert`, whatever `ca` holds. */
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    /* Tickets resume sessions without a cache that every reactor would lock. */
    SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_OFF);
    if (files->cert && !(load_identity(openssl, files, failure) &&
                         tls_names_init(&site->names, SSL_CTX_get0_certificate(openssl))))
        return false;
    if ((files->ca || !is_server) && !load_trust(openssl, files->ca, is_server, failure))
        return false;
    return take_digests(site);
}

void tls_site_fini(struct tls_site *site) {
    SSL_CTX_free(site->openssl);
    tls_names_fini(&site->names);
}
