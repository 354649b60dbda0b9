/* The files from which a TLS context is loaded, and the error that loading them can give. */
#pragma once

#include <stddef.h>

/* Paths of PEM files, each of which may be NULL. `cert` may hold a chain, and needs `key`. */
struct tls_files {
    const char *cert, *key;
    const char *ca; /* Who must have signed the peer's certificate. */
};

enum tls_file { TLS_FILE_CERTIFICATE, TLS_FILE_KEY, TLS_FILE_CA };
enum { TLS_CAUSE_SIZE = 256 };

/* Which file a failure concerns, and what is wrong with it. */
struct tls_failure {
    size_t identity;
    enum tls_file file;
    char cause[TLS_CAUSE_SIZE];
};
