/* The REST bindings of one configuration. The control thread builds a new table whenever reflection
 * changes a schema, and reactors take references to the latest.
 *
 * A request that misses a new binding may well match something else, and so gives no sign that a
 * schema is stale. The cache therefore fetches its schemas ahead of need, and keeps them fresh. */
#pragma once

#include "gateway/config/rest.h"
#include "rpc/loop/loop.h"

struct cache_entry;
struct rest_cache;

/* These four belong to the control thread. */

/* Borrows `config`, and `entries`, which has one element for each of its upstreams. Returns NULL
 * when memory runs out. */
struct rest_cache *rest_cache_new(struct loop *loop, const struct config *config,
                                  struct cache_entry *const *entries);
/* Between these two calls the cache fetches schemas, and logs their bindings' problems. */
void rest_cache_start(struct rest_cache *cache);
void rest_cache_stop(struct rest_cache *cache);
/* Accepts NULL. */
void rest_cache_free(struct rest_cache *cache);

/* Any thread may call the rest. */

/* Returns a reference to the latest table. Sets `is_incomplete` if an upstream's first answer to
 * reflection is still to come, and is not overdue. */
struct rest_table *rest_cache_get(struct rest_cache *cache, struct loop *loop, bool *is_incomplete);

/* Lists the indexes of the upstreams whose bindings come by reflection. */
size_t rest_cache_upstream_count(const struct rest_cache *cache);
size_t rest_cache_upstream_at(const struct rest_cache *cache, size_t index);
