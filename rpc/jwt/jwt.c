#include "rpc/jwt/jwt.h"

#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/json/number.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

enum {
    MAX_HEADER_NODES = 64,
    MAX_CLAIM_NODES = 2048,
    /* A token is used as soon as it is issued, and the issuer's clock may be ahead of ours. */
    CLOCK_SKEW_S = 5,
};

static const struct text scheme = TEXT_INIT("Bearer ");

/* Accepts only the one spelling of RFC 7515 §2: URL-safe, unpadded, and with no spare bit set. */
static bool decode(struct string *out, struct text part) {
    static const char *const endings[] = {NULL, "", "AQgw", "AEIMQUYcgkosw048"};
    const char *ending = endings[part.length % 4];
    return part.length && text_is_made_of(part, "-_") &&
           (!ending || strchr(ending, part.data[part.length - 1])) && base64_decode(out, part) &&
           !out->is_broken;
}

static struct json_node *read_object(struct jwt *jwt, struct text part, size_t max_nodes) {
    struct string json = {0};
    struct json_node *object =
        decode(&json, part) ? json_tree_parse(string_text(&json), max_nodes, &jwt->size) : NULL;
    string_fini(&json);
    return object;
}

static bool read_time(const struct json_node *claim, double *out_s) {
    struct decimal number;
    if (!claim || claim->kind != NODE_NUMBER || !decimal_read(claim->text, &number))
        return false;
    *out_s = decimal_to_real(&number, false);
    return isfinite(*out_s);
}

/* These two return the token's problem, or NULL. */

static const char *read_claims(struct jwt *jwt) {
    const struct json_node *not_before = json_node_member(jwt->claims, TEXT("nbf"));
    jwt->issuer = json_node_string(jwt->claims, TEXT("iss"));
    jwt->subject = json_node_string(jwt->claims, TEXT("sub"));
    jwt->audience = json_node_member(jwt->claims, TEXT("aud"));
    if (!jwt->issuer.data)
        return "it names no issuer (iss)";
    if (!jwt->audience)
        return "it names no audience (aud)";
    if (!read_time(json_node_member(jwt->claims, TEXT("exp")), &jwt->expiry_s))
        return "it has no expiry time (exp)";
    if (not_before && !read_time(not_before, &jwt->not_before_s))
        return "its start time (nbf) is not a number";
    return NULL;
}

static const char *read_parts(struct jwt *jwt) {
    if (jwt->text.length > JWT_MAX_SIZE)
        return "it is over 16 KiB";
    struct text rest = jwt->text;
    struct text header = text_split(&rest, '.');
    struct text claims = rest.data ? text_split(&rest, '.') : rest;
    if (!rest.data || !(jwt->header = read_object(jwt, header, MAX_HEADER_NODES)) ||
        !(jwt->claims = read_object(jwt, claims, MAX_CLAIM_NODES)))
        return "it is not a well-formed JWT";
    jwt->signed_part = (struct text){header.data, header.length + 1 + claims.length};
    jwt->algorithm = json_node_string(jwt->header, TEXT("alg"));
    jwt->key_id = json_node_string(jwt->header, TEXT("kid"));
    if (!decode(&jwt->signature, rest))
        return "its signature is missing or malformed";
    if (json_node_member(jwt->header, TEXT("crit")))
        return "it needs an extension (crit) that the gateway lacks";
    return read_claims(jwt);
}

struct jwt *jwt_parse(struct text text) {
    size_t prefix = scheme.length, size = sizeof(struct jwt) + prefix + text.length;
    struct jwt *jwt = malloc(size);
    if (!jwt)
        return NULL;
    *jwt = (struct jwt){.text = {jwt->storage + prefix, text.length},
                        .authorization = {jwt->storage, prefix + text.length},
                        .size = size,
                        .references = 1};
    memcpy(jwt->storage, scheme.data, prefix);
    memcpy(jwt->storage + prefix, text.data, text.length);
    errno = 0;
    const char *problem = read_parts(jwt);
    if (problem && errno == ENOMEM) { /* The token may be valid. */
        jwt_release(jwt);
        return NULL;
    }
    if (problem)
        jwt_reject(jwt, problem);
    jwt->size += jwt->signature.capacity;
    return jwt;
}

void jwt_release(struct jwt *jwt) {
    if (!jwt || --jwt->references)
        return;
    free(jwt->header);
    free(jwt->claims);
    string_fini(&jwt->signature);
    free(jwt);
}

const char *jwt_time_problem(const struct jwt *jwt, int64_t now_s) {
    if ((double)now_s + 1 > jwt->expiry_s) /* The true time is up to a second after `now_s`. */
        return "it has expired";
    return (double)now_s + CLOCK_SKEW_S < jwt->not_before_s ? "it is not valid yet" : NULL;
}

bool jwt_fits_key(const struct jwt *jwt, const struct jwk *key) {
    return jwk_has_algorithm(key, jwt->algorithm) &&
           (!jwt->key_id.data || !key->id.data || text_equals(jwt->key_id, key->id));
}

bool jwt_is_signed_by(const struct jwt *jwt, const struct jwk *key) {
    return jwk_verifies(key, jwt->signed_part, string_text(&jwt->signature));
}

const struct json_node *jwt_claim(const struct jwt *jwt, struct text name) {
    const struct json_node *claim = json_node_member(jwt->claims, name);
    if (claim)
        return claim;
    for (claim = jwt->claims; claim && name.data;)
        claim = json_node_member(claim, text_split(&name, '.'));
    return claim;
}
