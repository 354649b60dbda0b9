/* One set of tls_files loaded into OpenSSL, and the context that lists them. Private to tls/. */
#pragma once

#include "tls/files.h"
#include "tls/names.h"

#include <openssl/ssl.h>
#include <stdatomic.h>

struct tls_identity {
    SSL_CTX *openssl;
    struct tls_names names;                      /* From the leaf certificate. */
    STACK_OF(X509) * certificates, *authorities; /* From `cert` and `ca`. Either may be NULL. */
    int key_type;
    bool covers_first_identity; /* The certificate has every name of the first identity's. */
    /* Digests of the certificate chain and of the trusted CAs. */
    unsigned char chain[SHA256_DIGEST_LENGTH], trust[SHA256_DIGEST_LENGTH];
};

struct tls_context {
    atomic_size_t references;
    bool has_mixed_trust; /* The identities do not all trust the same CAs. */
    size_t count;
    struct tls_identity identities[];
};

/* `identity` must be zeroed. Call tls_identity_fini even if this fails. */
bool tls_identity_init(struct tls_identity *identity, const struct tls_files *files, bool is_server,
                       struct tls_failure *failure);
void tls_identity_fini(struct tls_identity *identity);

/* True if both identities trust the same CAs, or both have none. */
bool tls_has_same_trust(const struct tls_identity *one, const struct tls_identity *other);

/* Returns the identity whose certificate best matches `host`, or NULL if none matches. */
const struct tls_identity *tls_context_find_identity(const struct tls_context *context,
                                                     const char *host, size_t length);
