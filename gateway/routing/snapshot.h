/* One generation of the configuration, as all threads share it. Immutable. A call keeps the plan
 * that it started with. */
#pragma once

#include "gateway/discovery/discovery.h"
#include "gateway/routing/route_table.h"
#include "gateway/schemas/schema_cache.h"
#include "gateway/stats/stats_store.h"

struct snapshot {
    struct config *config;
    struct route_table routes;
    struct upstream **upstreams; /* In the configuration's order. */
    struct schema_cache *schemas;
    struct engine *engine; /* The process's. Its maker sets this. */
    struct stats_store *stats;

    /* The rest is private. */
    struct loop *control;
    atomic_size_t references;
    struct task disposal;
};

/* On the control thread, whose upstreams are in `fleet`. Takes `config` in any case. `previous` may
 * be NULL. The caller has the only reference. NULL when memory runs out. */
struct snapshot *snapshot_new(struct config *config, struct discovery *discovery,
                              struct channel_pool *channel_pool, const struct snapshot *previous);

/* On any thread. The last release has the control thread free it. That accepts NULL. */
struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);
