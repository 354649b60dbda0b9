/* A strict PEM reader, which accepts a whole file or none of it. OpenSSL's reader silently skips an
 * indented or damaged block, as if it were a comment. Private to tls/. */
#pragma once

#include "tls/files.h"

#include <openssl/x509.h>
#include <stdbool.h>

/* Zero this struct before use. */
struct tls_pem {
    STACK_OF(X509) * certificates; /* In the file's order, without repeats. */
    EVP_PKEY *key;                 /* The private key of `leaf`, or NULL. */
    bool has_keys, has_encrypted_key;
    int error; /* An errno, if the file could not be read at all. */
    char cause[TLS_CAUSE_SIZE];
};

/* Decodes keys only if `leaf` is not NULL. On failure, sets `cause` and returns false. Call
 * tls_pem_fini in either case. */
bool tls_pem_read(struct tls_pem *pem, const char *path, const X509 *leaf);
/* Like tls_pem_read, for text in memory. */
bool tls_pem_parse(struct tls_pem *pem, const char *text, size_t length, const X509 *leaf);
void tls_pem_fini(struct tls_pem *pem);
