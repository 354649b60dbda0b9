/* Each upstream's schema. The control thread learns one by reflection when a reactor first needs
 * it, and again once it may be out of date; reactors take references to the latest. A learned
 * schema has a source, for rpc/protobuf/schema_refresh.h. */
#pragma once

#include "gateway/config/config.h"

struct schema_cache;
struct channel_pool;
struct upstream;

/* On the control thread, whose upstreams are in `fleet`. Borrows `config`, and has one cluster for
 * each of its upstreams. What `previous` has learned of those is kept; it may be NULL. NULL when
 * memory runs out. */
struct schema_cache *schema_cache_new(struct channel_pool *channel_pool,
                                      const struct config *config,
                                      struct upstream *const *upstreams,
                                      const struct schema_cache *previous);
/* Its configuration has come into force, so it is the one whose mistakes are logged. */
void schema_cache_take_over(struct schema_cache *schemas);
/* Only once no lookup is left, and their mail has arrived. Accepts NULL. */
void schema_cache_free(struct schema_cache *schemas);

/* One reactor's wait for a schema. Its owner embeds it, zeroed but for `on_found`. */
struct schema_lookup {
    void (*on_found)(struct schema_lookup *lookup); /* From the loop. */
    struct schema *schema; /* The result, which may be an old one; or NULL. */
    struct status failure; /* Why there is none. */

    /* The rest is private. */
    struct schema_request *query;
    struct timer patience;
};

/* `upstream` is an index, or LOCAL_UPSTREAM. A schema that lacks the method at `path` is suspected
 * of being out of date, unless `path` is absent. After `patience_ns`, which may be NEVER, it gives
 * up; with an old schema to fall back on, well before `deadline_ns` too. True if the result is
 * there at once, and then on_found does not fire. */
bool schema_lookup_start(struct schema_lookup *lookup, struct schema_cache *schemas,
                         struct loop *loop, size_t upstream, struct text path, int64_t patience_ns,
                         int64_t deadline_ns);

/* Stops waiting; on_found does not fire. */
void schema_lookup_cancel(struct schema_lookup *lookup);
/* Also lets go of the result. The lookup can then be started again. */
void schema_lookup_fini(struct schema_lookup *lookup);
