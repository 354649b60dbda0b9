#include "tls/context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* For TLS 1.2, only what RFC 9113 §9.2.2 allows: ephemeral keys and AEAD. */
#define TLS12_CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

struct tls_context {
    SSL_CTX *openssl;
};

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                           const unsigned char *offered, unsigned offered_length, void *unused) {
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_length, ours,
                                       sizeof ours - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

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
    else if (ERR_GET_LIB(error) == ERR_LIB_X509)
        cause = "it is not the key of this certificate";
    snprintf(failure->cause, sizeof failure->cause, "%s", cause ? cause : otherwise);
    ERR_clear_error();
    return false;
}

static bool load_files(SSL_CTX *openssl, const char *certificate_path, const char *key_path,
                       struct tls_failure *failure) {
    if (SSL_CTX_use_certificate_chain_file(openssl, certificate_path) != 1)
        return explain(failure, "it holds no PEM certificate (-----BEGIN CERTIFICATE-----)");
    failure->file = TLS_FILE_KEY;
    bool is_encrypted = false;
    SSL_CTX_set_default_passwd_cb(openssl, refuse_passphrase);
    SSL_CTX_set_default_passwd_cb_userdata(openssl, &is_encrypted);
    int loaded = SSL_CTX_use_PrivateKey_file(openssl, key_path, SSL_FILETYPE_PEM);
    SSL_CTX_set_default_passwd_cb_userdata(openssl, NULL);
    if (loaded != 1)
        return explain(failure, is_encrypted
                                    ? "it has a passphrase; remove that with `openssl pkey`"
                                    : "it holds no PEM key (-----BEGIN PRIVATE KEY-----)");
    return SSL_CTX_check_private_key(openssl) == 1 ||
           explain(failure, "it is not the key of this certificate");
}

struct tls_context *tls_context_new(const char *certificate_path, const char *key_path,
                                    struct tls_failure *failure) {
    *failure = (struct tls_failure){.file = TLS_FILE_CERTIFICATE, .cause = "out of memory"};
    ERR_clear_error();
    struct tls_context *context = calloc(1, sizeof *context);
    SSL_CTX *openssl = context ? context->openssl = SSL_CTX_new(TLS_server_method()) : NULL;
    if (!openssl || !SSL_CTX_set_min_proto_version(openssl, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(openssl, TLS12_CIPHERS) ||
        !load_files(openssl, certificate_path, key_path, failure)) {
        tls_context_free(context);
        return NULL;
    }
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS);
    /* Tickets resume sessions without a cache that every reactor would lock. */
    SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_alpn_select_cb(openssl, choose_protocol, NULL);
    return context;
}

void tls_context_free(struct tls_context *context) {
    if (context)
        SSL_CTX_free(context->openssl);
    free(context);
}

SSL_CTX *tls_context_openssl(struct tls_context *context) {
    return context->openssl;
}
