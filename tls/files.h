/* The files from which a TLS context is loaded, and the error that loading them can give. */
#pragma once

#include <stddef.h>

/* Paths of PEM files. Each may be NULL. `cert` may hold a chain, and requires `key`. */
struct tls_files {
    const char *cert, *key;
    const char *ca; /* The CAs that may sign the peer's certificate. */
};

enum tls_file { TLS_FILE_CERTIFICATE, TLS_FILE_KEY, TLS_FILE_CA };
enum { TLS_CAUSE_SIZE = 256 };

/* Which file failed to load, and why. `identity` is an index into the array of tls_files. */
struct tls_failure {
    size_t identity;
    enum tls_file file;
    char cause[TLS_CAUSE_SIZE];
};
