/* One set of files as OpenSSL holds it, and the context that is made of them. Private to tls/. */
#pragma once

#include "tls/files.h"
#include "tls/names.h"

#include <openssl/ssl.h>
#include <stdatomic.h>

struct tls_identity {
    SSL_CTX *openssl;
    struct tls_names names;                      /* Of its own certificate. */
    STACK_OF(X509) * certificates, *authorities; /* Of `cert` and `ca`; or NULL. */
    int key_type;
    bool covers_first_identity; /* Its certificate has every name of the first site's. */
    /* Digests of what was loaded. */
    unsigned char chain[SHA256_DIGEST_LENGTH], trust[SHA256_DIGEST_LENGTH];
};

struct tls_context {
    atomic_size_t references;
    bool has_mixed_trust; /* Some site lets in a client that another would not. */
    size_t count;
    struct tls_identity identities[];
};

/* `site` starts zeroed. On failure, still call tls_identity_fini. */
bool tls_identity_init(struct tls_identity *identity, const struct tls_files *files, bool is_server,
                       struct tls_failure *failure);
void tls_identity_fini(struct tls_identity *identity);

/* True if both identities trust the same CAs, or both have none. */
bool tls_has_same_trust(const struct tls_identity *one, const struct tls_identity *other);

/* The site whose certificate best fits `host`, or NULL. */
const struct tls_identity *tls_context_find_identity(const struct tls_context *context,
                                                     const char *host, size_t length);
