#include "gateway/routing/snapshot.h"

#include "gateway/routing/split.h"
#include "rpc/grpc/reflection.h"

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
    for (size_t i = 0; i < snapshot->config->routes.count; i++) {
        filters_free(snapshot->routes[i].filters);
        free(snapshot->routes[i].split);
    }
    name_table_fini(&snapshot->filter_states);
    providers_free(snapshot->providers);
    free(snapshot->placeholders);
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

static bool add_placeholders(struct snapshot *snapshot) {
    size_t count = snapshot->config->routes.count;
    snapshot->placeholders = calloc(count, sizeof *snapshot->placeholders);
    for (size_t i = 0; snapshot->placeholders && i < count; i++) {
        struct route *route = &snapshot->routes[i];
        snapshot->placeholders[i] =
            (struct route){.config = route->config,
                           .action = route->action,
                           .is_placeholder = true,
                           .reads_jwt = snapshot->config->providers.count > 0,
                           .is_delayed = true};
        route->placeholder = &snapshot->placeholders[i];
    }
    return snapshot->placeholders != NULL;
}

static struct route compile_action(const struct config *config, const struct route_config *route) {
    struct route compiled = {.config = route,
                             .share_by = key_or_null(&route->share_by),
                             .limit_by = route->rate_limit.by.field ? &route->rate_limit.by : NULL,
                             .has_mirror = config_is_set(&route->mirror.item)};
    if (route->upstream != LOCAL_UPSTREAM) {
        compiled.action = config_is_set(&route->fanout.item) ? ROUTE_FAN_OUT : ROUTE_FORWARD;
        compiled.hash = key_or_null(&config->upstreams.at[route->upstream].balance.hash);
    }
    return compiled;
}

/* A split resumes where the route in its place left off, so that reloads do not skew it. */
static bool compile_splits(struct snapshot *snapshot, const struct snapshot *previous) {
    const struct config *config = snapshot->config;
    struct route *next = &snapshot->routes[config->routes.count + 1];
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route *route = &snapshot->routes[i];
        if (!route->config->split.count)
            continue;
        route->split = split_new(
            next, previous && i < previous->route_count ? previous->routes[i].split : NULL);
        if (!route->split)
            return false;
        for (size_t j = 0; j < route->config->split.count; j++, next++) {
            *next = compile_action(config, route_variant(route->config, j));
            next->filters = route->filters;
        }
    }
    return true;
}

/* The default route has no `config`, and serves reflection. */
static void note_use_of_jwt(struct route *route) {
    const struct route_config *config = route->config;
    route->is_delayed = route->reads_jwt =
        !config || route_has_jwt(config) || config->fields.count ||
        (route->action == ROUTE_LOCAL &&
         text_starts_with(text_of(config->match), TEXT(REFLECTION_PREFIX)));
}

static bool compile_routes(struct snapshot *snapshot, const struct snapshot *previous) {
    const struct config *config = snapshot->config;
    struct filter_context context = {config, snapshot->stats, snapshot->providers,
                                     &snapshot->filter_states,
                                     previous ? &previous->filter_states : NULL};
    bool has_fields = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        struct route *route = &snapshot->routes[i];
        *route = compile_action(config, &config->routes.at[i]);
        has_fields |= route->config->fields.count > 0;
        if (!filters_new(filter_table, &context, route->config, &route->filters))
            return false;
    }
    for (size_t i = 0; config->providers.count && i <= config->routes.count; i++)
        note_use_of_jwt(&snapshot->routes[i]);
    return rest_routes_init(&snapshot->rest, config) &&
           (!has_fields || add_placeholders(snapshot)) &&
           route_table_init(&snapshot->route_table, config->routes.at, config->routes.count);
}

struct snapshot *snapshot_new(struct config *config, struct discovery *discovery,
                              struct channel_pool *channel_pool, const struct snapshot *previous) {
    size_t route_count = config->routes.count + 1;
    for (size_t i = 0; i < config->routes.count; i++)
        route_count += config->routes.at[i].split.count;
    struct snapshot *snapshot = calloc(1, sizeof *snapshot + route_count * sizeof(struct route));
    if (!snapshot) {
        config_free(config);
        return NULL;
    }
    *snapshot = (struct snapshot){
        .config = config, .control = channel_pool->loop, .references = 1, .disposal.run = dispose};
    snapshot->route_count = route_count;
    snapshot->stats = stats_store_new(config, previous ? previous->stats : NULL);
    snapshot->providers =
        providers_new(config, channel_pool, previous ? previous->providers : NULL);
    if (snapshot->stats && snapshot->providers && compile_routes(snapshot, previous) &&
        compile_splits(snapshot, previous) && find_upstreams(snapshot, discovery))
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
