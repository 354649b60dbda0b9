/* The names in a certificate, read once so that matching them is cheap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct x509_st;

struct tls_name {
    char *text;
    bool is_host; /* A DNS name, or a common name that stands in for one. */
};

struct tls_names {
    struct tls_name *at;
    size_t count;
};

/* The DNS, URI and email alternative names, and the common name. A name with a NUL in it is left
 * out. False if memory ran out; call tls_names_fini either way. */
bool tls_names_init(struct tls_names *names, struct x509_st *certificate);
void tls_names_fini(struct tls_names *names);

enum tls_match { TLS_MATCH_NONE, TLS_MATCH_WILDCARD, TLS_MATCH_EXACT };

/* How well a server with these names fits `host`. A wildcard stands for one label. */
enum tls_match tls_names_match_host(const struct tls_names *names, const char *host, size_t length);

/* Whether `name` is one of them, to the letter. Only host names ignore case. */
bool tls_names_include(const struct tls_names *names, const char *name);
