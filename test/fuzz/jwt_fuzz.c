/* Fuzzes the reading of key sets and tokens. An input is a key set, a line break, and a token. The
 * token's first two parts may be written as plain JSON, each ended by a line break. */
#include "rpc/jwt/jwt.h"
#include "rpc/protobuf/json/base64.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

static void add_base64url(struct string *out, struct text bytes) {
    struct string standard = {0};
    base64_encode(&standard, bytes);
    for (const char *c = string_text(&standard).data; *c && *c != '='; c++)
        string_add(out, *c == '+' ? TEXT("-") : *c == '/' ? TEXT("_") : (struct text){c, 1});
    string_fini(&standard);
}

static struct jwt *read_token(struct text input) {
    struct string token = {0};
    for (int i = 0; i < 2 && input.length && memchr(input.data, '\n', input.length); i++) {
        add_base64url(&token, text_split(&input, '\n'));
        string_add(&token, TEXT("."));
    }
    string_add(&token, input);
    struct text isolated = fuzz_isolate(string_text(&token));
    struct jwt *jwt = jwt_parse(isolated);
    CHECK(jwt);
    CHECK_SAME(jwt->text, isolated);
    fuzz_release(isolated);
    string_fini(&token);
    return jwt;
}

static void check_tree(const struct json_node *parent) {
    for (const struct json_node *node = parent->first_child; node; node = node->next) {
        CHECK((node->name.data != NULL) == (parent->kind == NODE_OBJECT));
        CHECK(!node->name.data ||
              (fuzz_is_utf8(node->name) && json_node_member(parent, node->name)));
        CHECK(!node->text.data || (fuzz_is_utf8(node->text) && !node->first_child));
        check_tree(node);
    }
}

static void check_token(const struct jwt *jwt) {
    CHECK(jwt->issuer.data && jwt->audience && jwt->text.length <= JWT_MAX_SIZE);
    check_tree(jwt->claims);
    CHECK(jwt_claim(jwt, TEXT("aud")) == jwt->audience);
    CHECK(jwt->expiry_s > 2e9 || jwt_time_problem(jwt, 2000000000));

    /* A signature has only one spelling. */
    struct string respelt = {0};
    add_base64url(&respelt, string_text(&jwt->signature));
    CHECK_SAME(string_text(&respelt), text_after(jwt->text, jwt->signed_part.length + 1));
    string_fini(&respelt);
}

static void check_signatures(const struct jwt *jwt, const struct jwks *set) {
    for (const struct jwk *key = set->keys; key < set->keys + set->count; key++) {
        CHECK(jwks_has(set, &key->thumbprint));
        CHECK(!jwk_has_algorithm(key, TEXT("none")) && !jwk_has_algorithm(key, TEXT("HS256")));
        if (jwt->state == JWT_UNCHECKED && jwt_fits_key(jwt, key))
            jwt_is_signed_by(jwt, key);
    }
}

void fuzz_one(struct text input) {
    if (!input.length)
        return;
    const char *problem = NULL;
    struct text json = fuzz_isolate(text_split(&input, '\n'));
    struct jwks *set = jwks_parse(json, &problem);
    fuzz_release(json);
    CHECK(set ? set->count > 0 && set->count <= JWKS_MAX_KEYS : problem != NULL);
    struct jwt *jwt = read_token(input.data ? input : TEXT(""));
    CHECK(jwt->state == (jwt->problem ? JWT_INVALID : JWT_UNCHECKED));
    if (jwt->state == JWT_UNCHECKED)
        check_token(jwt);
    if (set)
        check_signatures(jwt, set);
    jwt_release(jwt);
    jwks_release(set);
}
