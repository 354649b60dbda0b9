/* The names in a certificate, parsed once so that matching is cheap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct x509_st;

enum tls_name_kind { TLS_NAME_DNS, TLS_NAME_URI, TLS_NAME_EMAIL, TLS_NAME_COMMON };

struct tls_name {
    char *text;
    enum tls_name_kind kind;
    bool is_host; /* A DNS name, or the common name of a certificate that has no DNS name. */
};

struct tls_names {
    struct tls_name *at;
    size_t count;
};

/* Reads the DNS, URI and email alternative names, and the common name. Skips any name that contains
 * NUL. Returns false if memory runs out. Call tls_names_fini in either case. */
bool tls_names_init(struct tls_names *names, struct x509_st *certificate);
void tls_names_fini(struct tls_names *names);

enum tls_match { TLS_MATCH_NONE, TLS_MATCH_WILDCARD, TLS_MATCH_EXACT };

/* Returns the best match for `host`. A wildcard matches one label. */
enum tls_match tls_names_match_host(const struct tls_names *names, const char *host, size_t length);

/* True if `name` is in the list. Wildcards are not expanded, and only host names ignore case. */
bool tls_names_include(const struct tls_names *names, const char *name);
