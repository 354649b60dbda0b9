#include "gateway/jwt/cache.h"

/* A token ends in its signature, so this much tells tokens apart, and is quick to hash. It is also
 * too much to guess, so only a token's holder gets as far as the comparison of the whole. */
enum { ENDING_SIZE = 32 };

static struct text ending_of(struct text text) {
    return text_after(text, text.length - size_min(text.length, ENDING_SIZE));
}

static void remove_oldest(struct jwt_cache *cache) {
    jwt_cache_remove(cache, CONTAINER_OF(cache->by_use.first, struct jwt, link));
}

void jwt_cache_fini(struct jwt_cache *cache) {
    while (cache->by_use.first)
        remove_oldest(cache);
    name_table_fini(&cache->by_ending);
}

struct jwt *jwt_cache_find(struct jwt_cache *cache, struct text text) {
    struct jwt *jwt = name_table_find(&cache->by_ending, ending_of(text));
    if (!jwt || !text_equals(jwt->text, text))
        return NULL;
    link_remove(&jwt->link);
    list_append(&cache->by_use, &jwt->link);
    return jwt;
}

void jwt_cache_add(struct jwt_cache *cache, struct jwt *jwt) {
    struct text ending = ending_of(jwt->text);
    if (name_table_find(&cache->by_ending, ending) ||
        !name_table_add(&cache->by_ending, ending, jwt))
        return;
    list_append(&cache->by_use, &jwt_retain(jwt)->link);
    cache->size += jwt->size;
    while (cache->size > JWT_CACHE_SIZE)
        remove_oldest(cache);
}

void jwt_cache_remove(struct jwt_cache *cache, struct jwt *jwt) {
    name_table_remove(&cache->by_ending, ending_of(jwt->text));
    link_remove(&jwt->link);
    cache->size -= jwt->size;
    jwt_release(jwt);
}
