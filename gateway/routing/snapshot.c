#include "gateway/routing/snapshot.h"

#include <stdlib.h>

static void dispose(struct task *task) {
    struct snapshot *snapshot = CONTAINER_OF(task, struct snapshot, disposal);
    schema_cache_free(snapshot->schemas);
    for (size_t i = 0; snapshot->upstreams && i < snapshot->config->upstreams.count; i++)
        upstream_release(snapshot->upstreams[i]);
    free(snapshot->upstreams);
    stats_store_free(snapshot->stats);
    rest_routes_fini(&snapshot->rest);
    route_table_fini(&snapshot->route_table);
    for (size_t i = 0; i < snapshot->config->routes.count; i++)
        filters_free(snapshot->routes[i].filters);
    free(snapshot->stand_ins);
    config_free(snapshot->config);
    free(snapshot);
}

static bool find_upstreams(struct snapshot *snapshot, struct discovery *discovery) {
    const struct config *config = snapshot->config;
    snapshot->upstreams = calloc(config->upstreams.count + 1, sizeof(void *));
    for (size_t i = 0; snapshot->upstreams && i < config->upstreams.count; i++)
        if (!(snapshot->upstreams[i] = discovery_upstream(discovery, &config->upstreams.at[i])))
            return false;
    return snapshot->upstreams != NULL;
}

static const struct key_config *key_or_null(const struct key_config *key) {
    return key->kind == KEY_NONE ? NULL : key;
}

static bool add_stand_ins(struct snapshot *snapshot) {
    size_t count = snapshot->config->routes.count;
    snapshot->stand_ins = calloc(count, sizeof *snapshot->stand_ins);
    for (size_t i = 0; snapshot->stand_ins && i < count; i++) {
        struct route *route = &snapshot->routes[i];
        snapshot->stand_ins[i] =
            (struct route){.config = route->config, .action = route->action, .is_stand_in = true};
        route->stand_in = &snapshot->stand_ins[i];
    }
    return snapshot->stand_ins != NULL;
}

static bool compile_routes(struct snapshot *snapshot) {
    const struct config *config = snapshot->config;
    bool has_fields = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route *route = &snapshot->routes[i];
        route->config = &config->routes.at[i];
        if (route->config->upstream != LOCAL_UPSTREAM) {
            route->action =
                config_is_set(&route->config->fanout.item) ? ROUTE_FAN_OUT : ROUTE_FORWARD;
            route->hash = key_or_null(&config->upstreams.at[route->config->upstream].balance.hash);
        }
        route->share_by = key_or_null(&route->config->share_by);
        has_fields |= route->config->fields.count > 0;
        if (!filters_new(filter_table, config, route->config, &route->filters))
            return false;
    }
    return rest_routes_init(&snapshot->rest, config) && (!has_fields || add_stand_ins(snapshot)) &&
           route_table_init(&snapshot->route_table, config->routes.at, config->routes.count);
}

struct snapshot *snapshot_new(struct config *config, struct discovery *discovery,
                              struct channel_pool *channel_pool, const struct snapshot *previous) {
    struct snapshot *snapshot =
        calloc(1, sizeof *snapshot + (config->routes.count + 1) * sizeof(struct route));
    if (!snapshot) {
        config_free(config);
        return NULL;
    }
    *snapshot = (struct snapshot){
        .config = config, .control = channel_pool->loop, .references = 1, .disposal.run = dispose};
    snapshot->stats = stats_store_new(config, previous ? previous->stats : NULL);
    if (snapshot->stats && compile_routes(snapshot) && find_upstreams(snapshot, discovery))
        snapshot->schemas = schema_cache_new(channel_pool, config, snapshot->upstreams,
                                             previous ? previous->schemas : NULL);
    if (snapshot->schemas)
        return snapshot;
    snapshot_release(snapshot);
    return NULL;
}

struct snapshot *snapshot_retain(struct snapshot *snapshot) {
    atomic_fetch_add(&snapshot->references, 1);
    return snapshot;
}

/* The disposal is posted, so it runs after any request that its calls sent to the schema cache. */
void snapshot_release(struct snapshot *snapshot) {
    if (snapshot && atomic_fetch_sub(&snapshot->references, 1) == 1)
        loop_post(snapshot->control, &snapshot->disposal);
}
