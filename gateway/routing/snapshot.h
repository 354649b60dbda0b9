/* One generation of the configuration, compiled for routing. It is immutable and shared by all
 * threads. A call keeps the snapshot that it started with. */
#pragma once

#include "gateway/discovery/discovery.h"
#include "gateway/filters/filter.h"
#include "gateway/jwt/providers.h"
#include "gateway/routing/rest_routes.h"
#include "gateway/routing/route_table.h"
#include "gateway/schemas/schema_cache.h"
#include "gateway/stats/stats_store.h"

/* A compiled route. */
struct route {
    const struct route_config *config; /* NULL in the default route. */
    enum route_action { ROUTE_LOCAL, ROUTE_FORWARD, ROUTE_FAN_OUT } action;
    struct filter *filters;                   /* NULL if it has none. */
    const struct key_config *hash, *share_by; /* NULL if it has no such key. */
    const struct key_config *limit_by;        /* NULL unless `rate_limit` goes by a field. */
    /* A placeholder takes a route's place until the first message decides among routes with
     * `fields`. It has the route's `config` and `action`, and nothing else. See route_choice.h. */
    const struct route *placeholder; /* NULL unless some route has `fields`. */
    bool is_placeholder;
    bool reads_jwt;  /* Its filters, the choice among `fields`, or reflection may need the token. */
    bool is_delayed; /* Either of those two, so that other routes need only one test. */
    bool has_mirror;
    struct split *split; /* NULL unless the route has one. See split.h. */
};

struct snapshot {
    struct config *config;
    struct route_table route_table;
    struct rest_routes rest;
    struct upstream **upstreams; /* In the configuration's order. */
    struct schema_cache *schemas;
    struct engine *engine; /* The process's engine. The caller of snapshot_new sets it. */
    struct stats_store *stats;
    struct providers *providers;
    size_t route_count; /* The length of `routes`. */

    /* These five fields are private. */
    struct name_table filter_states;
    struct route *placeholders;
    struct loop *control;
    atomic_size_t references;
    struct task disposal;

    /* In the configuration's order, then the default route, for requests that match no other, and
     * then the variants of the routes that have a split. */
    struct route routes[];
};

/* Call it on the control thread, which owns `channel_pool`. Takes `config` even on failure.
 * `previous` may be NULL. Returns the only reference, or NULL when memory runs out. */
struct snapshot *snapshot_new(struct config *config, struct discovery *discovery,
                              struct channel_pool *channel_pool, const struct snapshot *previous);

/* Whether the types of an upstream, or of LOCAL_UPSTREAM, are known without fetching them. */
static inline bool snapshot_has_types(const struct snapshot *snapshot, size_t upstream) {
    return upstream == LOCAL_UPSTREAM || schema_cache_has_schema(snapshot->schemas, upstream);
}

/* Any thread may call these. The control thread frees the snapshot. The release accepts NULL. */
struct snapshot *snapshot_retain(struct snapshot *snapshot);
void snapshot_release(struct snapshot *snapshot);
