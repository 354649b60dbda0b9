/* One reactor's tokens whose signatures it has verified. It keeps the most recently used ones, up
 * to JWT_CACHE_SIZE bytes, and outlives reloads. A zeroed cache is empty. */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/jwt/jwt.h"

enum { JWT_CACHE_SIZE = 16 << 20 };

struct jwt_cache {
    struct name_table by_ending;
    struct list by_use; /* The least recently used token is first. */
    size_t size;
};

void jwt_cache_fini(struct jwt_cache *cache);

/* Returns a borrowed token, or NULL. */
struct jwt *jwt_cache_find(struct jwt_cache *cache, struct text text);
/* Retains the token, unless the cache has one like it or memory runs out. */
void jwt_cache_add(struct jwt_cache *cache, struct jwt *jwt);
/* The token must be in the cache. */
void jwt_cache_remove(struct jwt_cache *cache, struct jwt *jwt);
