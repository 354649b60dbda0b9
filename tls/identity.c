#include "tls/identity.h"

#include "tls/pem.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

/* For TLS 1.2, only what RFC 9113 §9.2.2 allows: ephemeral keys and AEAD. */
#define TLS12_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static bool fail(struct tls_failure *failure, const char *cause) {
    snprintf(failure->cause, sizeof failure->cause, "%s", cause);
    return false;
}

/* Reports OpenSSL's own error, such as a key that is too short. */
static bool fail_from_openssl(struct tls_failure *failure) {
    const char *cause = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return fail(failure, cause ? cause : "out of memory");
}

static bool read_bundle(const char *path, STACK_OF(X509) * *out, struct tls_failure *failure) {
    struct tls_pem pem = {0};
    bool is_valid = tls_pem_read(&pem, path, NULL) || fail(failure, pem.cause);
    if (is_valid && sk_X509_num(pem.certificates) == 0)
        is_valid = fail(failure, "it holds no PEM certificate (-----BEGIN CERTIFICATE-----)");
    *out = pem.certificates;
    pem.certificates = NULL;
    tls_pem_fini(&pem);
    return is_valid;
}

static bool load_chain(struct tls_identity *identity, const char *path,
                       struct tls_failure *failure) {
    if (!read_bundle(path, &identity->certificates, failure))
        return false;
    if (SSL_CTX_use_certificate(identity->openssl, sk_X509_value(identity->certificates, 0)) != 1)
        return fail_from_openssl(failure);
    for (int i = 1; i < sk_X509_num(identity->certificates); i++) {
        X509 *issuer = sk_X509_value(identity->certificates, i);
        if (!X509_check_ca(issuer))
            return fail(failure, "a certificate after the first is not a CA's, so it would never "
                                 "be used; write one certificate, then its issuers");
        if (!SSL_CTX_add1_chain_cert(identity->openssl, issuer))
            return fail_from_openssl(failure);
    }
    return true;
}

static bool load_key(SSL_CTX *openssl, const char *path, struct tls_failure *failure) {
    struct tls_pem pem = {0};
    failure->file = TLS_FILE_KEY;
    bool is_valid = false;
    if (!tls_pem_read(&pem, path, SSL_CTX_get0_certificate(openssl)))
        fail(failure, pem.cause);
    else if (pem.key)
        is_valid = SSL_CTX_use_PrivateKey(openssl, pem.key) == 1 || fail_from_openssl(failure);
    else if (pem.has_encrypted_key)
        fail(failure, "it has a passphrase; remove that with `openssl pkey`");
    else if (pem.has_keys)
        fail(failure, "it is not the key of this certificate");
    else
        fail(failure, "it holds no PEM key (-----BEGIN PRIVATE KEY-----)");
    tls_pem_fini(&pem);
    return is_valid;
}

static bool add_authorities(SSL_CTX *openssl, STACK_OF(X509) * authorities, bool is_server) {
    for (int i = 0; i < sk_X509_num(authorities); i++) {
        X509 *authority = sk_X509_value(authorities, i);
        /* A server names its CAs, so that a client with several certificates can choose. */
        if (!X509_STORE_add_cert(SSL_CTX_get_cert_store(openssl), authority) ||
            (is_server && !SSL_CTX_add_client_CA(openssl, authority)))
            return false;
    }
    return true;
}

/* OpenSSL reads SSL_CERT_FILE too, but skips damaged blocks. Both ignore a missing file. */
static bool load_system_trust(SSL_CTX *openssl, struct tls_failure *failure) {
    const char *path = secure_getenv(X509_get_default_cert_file_env());
    struct tls_pem pem = {0};
    bool is_valid = !path || tls_pem_read(&pem, path, NULL) || pem.error;
    if (!is_valid)
        snprintf(failure->cause, sizeof failure->cause, "in SSL_CERT_FILE, %.200s", pem.cause);
    is_valid = is_valid && SSL_CTX_set_default_verify_paths(openssl) &&
               add_authorities(openssl, pem.certificates, false);
    tls_pem_fini(&pem);
    return is_valid;
}

static bool load_trust(struct tls_identity *identity, const char *ca, bool is_server,
                       struct tls_failure *failure) {
    SSL_CTX *openssl = identity->openssl;
    failure->file = TLS_FILE_CA;
    SSL_CTX_set_verify(openssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    if (!ca)
        return load_system_trust(openssl, failure);
    /* Any certificate in the file is trusted: a root, an intermediate or the peer's own. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(openssl), X509_V_FLAG_PARTIAL_CHAIN);
    return read_bundle(ca, &identity->authorities, failure) &&
           add_authorities(openssl, identity->authorities, is_server);
}

/* XOR makes the order of a bundle irrelevant. A store has no duplicates that could cancel out. */
static bool add_to_digest(unsigned char digest[SHA256_DIGEST_LENGTH], X509 *certificate) {
    unsigned char own[SHA256_DIGEST_LENGTH] = {0};
    bool is_hashed = !certificate || X509_digest(certificate, EVP_sha256(), own, NULL);
    for (size_t i = 0; i < sizeof own; i++)
        digest[i] ^= own[i];
    return is_hashed;
}

static bool compute_digests(struct tls_identity *identity) {
    bool is_hashed = true;
    for (int i = 0; i < sk_X509_num(identity->certificates); i++)
        is_hashed &= add_to_digest(identity->chain, sk_X509_value(identity->certificates, i));
    STACK_OF(X509_OBJECT) *trusted =
        X509_STORE_get0_objects(SSL_CTX_get_cert_store(identity->openssl));
    for (int i = 0; i < sk_X509_OBJECT_num(trusted); i++)
        is_hashed &=
            add_to_digest(identity->trust, X509_OBJECT_get0_X509(sk_X509_OBJECT_value(trusted, i)));
    return is_hashed;
}

bool tls_identity_init(struct tls_identity *identity, const struct tls_files *files, bool is_server,
                       struct tls_failure *failure) {
    ERR_clear_error();
    failure->file = TLS_FILE_CERTIFICATE;
    SSL_CTX *openssl = identity->openssl =
        SSL_CTX_new(is_server ? TLS_server_method() : TLS_client_method());
    if (!openssl || !SSL_CTX_set_min_proto_version(openssl, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(openssl, TLS12_CIPHERS))
        return false;
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    /* Send only the chain in `cert`. OpenSSL would otherwise extend it from `ca`. */
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    /* Tickets resume sessions without a cache that every reactor would lock. */
    SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_OFF);
    if (files->cert) {
        if (!load_chain(identity, files->cert, failure) ||
            !load_key(openssl, files->key, failure) ||
            !tls_names_init(&identity->names, SSL_CTX_get0_certificate(openssl)))
            return false;
        identity->key_type = EVP_PKEY_get_base_id(SSL_CTX_get0_privatekey(openssl));
    }
    if ((files->ca || !is_server) && !load_trust(identity, files->ca, is_server, failure))
        return false;
    return compute_digests(identity);
}

void tls_identity_fini(struct tls_identity *identity) {
    SSL_CTX_free(identity->openssl);
    sk_X509_pop_free(identity->certificates, X509_free);
    sk_X509_pop_free(identity->authorities, X509_free);
    tls_names_fini(&identity->names);
}

const struct tls_identity *tls_context_find_identity(const struct tls_context *context,
                                                     const char *host, size_t length) {
    const struct tls_identity *found = NULL;
    enum tls_match best = TLS_MATCH_NONE;
    for (size_t i = 0; i < context->count && best != TLS_MATCH_EXACT; i++) {
        enum tls_match match = tls_names_match_host(&context->identities[i].names, host, length);
        if (match > best) {
            best = match;
            found = &context->identities[i];
        }
    }
    return found;
}

bool tls_has_same_trust(const struct tls_identity *one, const struct tls_identity *other) {
    return memcmp(one->trust, other->trust, sizeof one->trust) == 0;
}
