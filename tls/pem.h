/* PEM files, which are read whole or refused. OpenSSL's reader takes a block that is indented or
 * damaged for a comment, and so drops it in silence. Private to tls/. */
#pragma once

#include "tls/files.h"

#include <openssl/x509.h>
#include <stdbool.h>

/* Zero it to begin. */
struct tls_pem {
    STACK_OF(X509) * certificates; /* In the file's order, without repeats. */
    EVP_PKEY *key;                 /* That of the certificate which was named, if it is there. */
    bool has_keys, has_encrypted_key;
    int error; /* An errno, if the file could not be read at all. */
    char cause[TLS_CAUSE_SIZE];
};

/* Keys are decoded only if `owner` is not NULL. False with `cause` set. It must be finished in
 * either case. */
bool tls_pem_read(struct tls_pem *pem, const char *path, const X509 *owner);
/* The same, from a file's contents. */
bool tls_pem_parse(struct tls_pem *pem, const char *text, size_t length, const X509 *owner);
void tls_pem_fini(struct tls_pem *pem);
