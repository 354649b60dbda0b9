/* A listener's certificate and protocol settings. Immutable once made; any thread may use it. */
#pragma once

#include <stddef.h>

struct tls_context;
struct ssl_ctx_st;

/* Which of the two files a failure concerns, and what is wrong with it. */
struct tls_failure {
    enum { TLS_FILE_CERTIFICATE, TLS_FILE_KEY } file;
    char cause[160];
};

/* TLS 1.2 and 1.3, offering h2 and http/1.1. Both files are PEM, and the first may hold a chain.
 * NULL on failure. */
struct tls_context *tls_context_new(const char *certificate_path, const char *key_path,
                                    struct tls_failure *failure);
void tls_context_free(struct tls_context *context);

/* For tls/session.c. */
struct ssl_ctx_st *tls_context_openssl(struct tls_context *context);
