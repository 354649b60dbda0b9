/* A JSON Web Token (RFC 7519), and what is known about its signature. A token belongs to one loop.
 * Its text, header, claims and signature never change, so a worker may read those. */
#pragma once

#include "rpc/base/list.h"
#include "rpc/base/string.h"
#include "rpc/call/request.h"
#include "rpc/jwt/json_tree.h"
#include "rpc/jwt/jwks.h"

enum { JWT_MAX_SIZE = 16 << 10 };

enum jwt_state {
    JWT_UNCHECKED, /* It is well formed, and its signature has not been checked. */
    JWT_SIGNED,  /* `signer` signed it. A route must still check the claims, and trust that key. */
    JWT_INVALID, /* `problem` says why. */
};

struct jwt {
    enum jwt_state state;
    const char *problem; /* A constant phrase, such as "it has expired". */
    struct text text;
    struct text authorization; /* "Bearer ", and then `text`. */
    size_t size;               /* The memory that the token uses. */

    /* These are valid unless jwt_parse found the token invalid. */
    struct json_node *claims;
    struct text issuer, subject; /* `subject` may be absent. */
    const struct json_node *audience;
    double expiry_s, not_before_s;

    /* For whoever verifies and caches tokens. */
    struct token_digest digest;
    struct jwk_thumbprint signer;
    uint64_t signer_found_in; /* The serial of the last key set that was seen to have `signer`. */
    struct link link;

    /* The rest is private. */
    size_t references;
    struct json_node *header;
    struct text algorithm, key_id, signed_part;
    struct string signature;
    char storage[];
};

/* Copies `text`. Returns the only reference, which may be to an invalid token, or NULL when memory
 * runs out. */
struct jwt *jwt_parse(struct text text);

static inline struct jwt *jwt_retain(struct jwt *jwt) {
    jwt->references++;
    return jwt;
}

/* Accepts NULL. */
void jwt_release(struct jwt *jwt);

static inline void jwt_reject(struct jwt *jwt, const char *problem) {
    jwt->state = JWT_INVALID;
    jwt->problem = problem;
}

/* Returns why the token is not valid at this Unix time, or NULL. */
const char *jwt_time_problem(const struct jwt *jwt, int64_t now_s);

/* Whether the key has the token's `alg`, and its `kid` if both have one. */
bool jwt_fits_key(const struct jwt *jwt, const struct jwk *key);
/* Takes as long as jwk_verifies. */
bool jwt_is_signed_by(const struct jwt *jwt, const struct jwk *key);

/* Returns the claim of that name, or else at that path, such as `realm_access.roles`, or NULL. */
const struct json_node *jwt_claim(const struct jwt *jwt, struct text name);
