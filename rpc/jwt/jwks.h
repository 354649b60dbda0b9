/* A JSON Web Key Set (RFC 7517): the public keys that sign an issuer's tokens. A set is immutable,
 * and any thread may use it. */
#pragma once

#include "rpc/base/text.h"

#include <stdatomic.h>

enum { JWKS_MAX_MIB = 1, JWKS_MAX_KEYS = 256 };

/* A hash of a key and its algorithm, which is the same in every set that has the key. */
struct jwk_thumbprint {
    uint8_t bytes[32];
};

struct jwk {
    struct text id; /* Its `kid`, or absent. */
    struct jwk_thumbprint thumbprint;

    /* The rest is private. */
    const struct jws_algorithm *algorithm;
    struct evp_pkey_st *public_key;
};

struct jwks {
    uint64_t serial; /* Never zero, and never the same in two sets. */
    size_t count;

    /* These two are private. */
    atomic_size_t references;
    struct json_node *document;

    struct jwk keys[];
};

/* Skips keys that cannot verify signatures, or are too weak. Returns the only reference, or NULL
 * after setting `*problem` to a phrase such as "is not JSON". */
struct jwks *jwks_parse(struct text json, const char **problem);
/* These two accept NULL. */
struct jwks *jwks_retain(struct jwks *set);
void jwks_release(struct jwks *set);

bool jwks_has(const struct jwks *set, const struct jwk_thumbprint *thumbprint);

/* Each key has one algorithm: its `alg`, or else its curve's, or else RS256. */
bool jwk_has_algorithm(const struct jwk *key, struct text name);

/* Takes up to a few milliseconds, so a reactor must not call it. */
bool jwk_verifies(const struct jwk *key, struct text message, struct text signature);
