#include "gateway/jwt/cache.h"
#include "test/support/unit.h"

#include <stdio.h>

enum { TOKEN_SIZE = 8 << 10 };

/* The text is valid until the next call. */
static struct text token(size_t beginning, size_t ending) {
    static char text[TOKEN_SIZE];
    int length = snprintf(text, sizeof text, "%zu%0*zu", beginning, TOKEN_SIZE - 32, ending);
    return (struct text){text, (size_t)length};
}

static void add(struct jwt_cache *cache, struct text text) {
    struct jwt *jwt = jwt_parse(text);
    jwt_cache_add(cache, jwt);
    jwt_release(jwt);
}

static void a_full_cache_drops_the_least_recently_used_token(void **state) {
    struct jwt_cache cache = {0};
    size_t count = 2 * JWT_CACHE_SIZE / TOKEN_SIZE;
    for (size_t i = 0; i < count; i++) {
        add(&cache, token(1, i));
        assert_non_null(jwt_cache_find(&cache, token(1, 0)));
    }
    assert_in_range(cache.by_use.length, count / 4, count / 2);
    assert_null(jwt_cache_find(&cache, token(1, 1)));
    assert_non_null(jwt_cache_find(&cache, token(1, count - 1)));
    jwt_cache_fini(&cache);
}

static void a_token_with_anothers_signature_is_not_found(void **state) {
    struct jwt_cache cache = {0};
    add(&cache, token(1, 5));
    assert_null(jwt_cache_find(&cache, token(2, 5)));
    jwt_cache_fini(&cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_cache_drops_the_least_recently_used_token),
        cmocka_unit_test(a_token_with_anothers_signature_is_not_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
