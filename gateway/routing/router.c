#include "gateway/routing/router.h"

#include "engine/slots/queued_call.h"
#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

#include <stdlib.h>

static bool is_reflection(struct text path) {
    return text_starts_with(path, TEXT(REFLECTION_PREFIX));
}

/* Health and reflection calls need no route, and take no device slot. */
static bool is_health_or_reflection(struct text path) {
    return is_reflection(path) || text_starts_with(path, TEXT(HEALTH_PREFIX));
}

static struct route_context *find_route(struct router *router, const struct request *request) {
    const struct config *config = router->snapshot->config;
    const struct route_config *route = route_table_find(&router->snapshot->route_table, request);
    /* The gateway answers reflection itself, unless a route names that service. */
    if (!route || (is_reflection(request->path) && !is_reflection(text_of(route->match))))
        return &router->routes[config->routes.count];
    return &router->routes[route - config->routes.at];
}

struct route_context *router_accept(struct router *router, struct request *request) {
    struct route_context *route = find_route(router, request);
    request->observer = &route->observer;
    router->references++;
    stats_recorder_start(&route->recorder);
    return route;
}

struct destination destination_of(const struct route_context *route,
                                  const struct request *request) {
    const struct route_config *config = route->route->config;
    struct destination destination = {
        .router = route->router, .route = route->route, .upstream = LOCAL_UPSTREAM};
    if (route->route->action == ROUTE_LOCAL)
        return destination;
    destination.upstream = config->upstream;
    destination.target.channel = route->router->channels[config->upstream];
    destination.target.wait_for_ready = config->wait_for_ready;
    destination.target.policy = config->has_retry_policy ? &config->retry_policy : NULL;
    if (!is_health_or_reflection(request->path))
        destination.target.admission = slot_admission(config->priority);
    return destination;
}

struct destination router_find(struct router *router, const struct request *request) {
    return destination_of(find_route(router, request), request);
}

bool route_serves(const struct route *route, const struct request *request) {
    return route->config || is_health_or_reflection(request->path);
}

struct status route_admit(const struct router *router, const struct route *route,
                          struct request *request) {
    const struct route_table *table = &router->snapshot->route_table;
    struct status status = {0};
    if (!route_serves(route, request)) {
        status = status_new(RPC_UNIMPLEMENTED, "no route matches %.*s",
                            TEXT_ARGS(request_quoted_path(request)));
        status.http_status = 404;
    } else if (route->config && table->has_auth) {
        status = route_table_check_ambiguity(table, route->config, request);
    }
    if (route->config && route->config->timeout_ns)
        request_limit_time(request, route->config->timeout_ns);
    return status.code == RPC_OK && route->filters
               ? filters_on_request(route->filters, router->context->index, request)
               : status;
}

static void on_call_done(struct request_observer *observer, const struct request *request,
                         const struct status *status) {
    struct route_context *route_context = CONTAINER_OF(observer, struct route_context, observer);
    stats_recorder_finish(&route_context->recorder, request, status);
    router_release(route_context->router);
}

static void dispose(struct task *task) {
    struct router *router = CONTAINER_OF(task, struct router, disposal);
    for (size_t i = 0; router->channels && i < router->snapshot->config->upstreams.count; i++)
        channel_release(router->channels[i]);
    free(router->channels);
    snapshot_release(router->snapshot);
    free(router);
}

void router_release(struct router *router) {
    if (router && --router->references == 0)
        loop_defer_flush(router->loop, &router->disposal);
}

static bool find_channels(struct router *router) {
    size_t count = router->snapshot->config->upstreams.count;
    router->channels = calloc(count + 1, sizeof(void *));
    for (size_t i = 0; router->channels && i < count; i++)
        if (!(router->channels[i] =
                  channel_pool_get(&router->context->channel_pool, router->snapshot->upstreams[i])))
            return false;
    return router->channels != NULL;
}

struct router *router_new(struct reactor_context *context, struct snapshot *snapshot) {
    size_t count = snapshot->config->routes.count;
    struct router *router = malloc(sizeof *router + (count + 1) * sizeof(struct route_context));
    if (!router)
        return NULL;
    *router = (struct router){.loop = context->channel_pool.loop,
                              .context = context,
                              .snapshot = snapshot_retain(snapshot),
                              .references = 1,
                              .disposal.run = dispose};
    for (size_t i = 0; i <= count; i++) {
        const struct route *route = &snapshot->routes[i];
        router->routes[i] =
            (struct route_context){{on_call_done},
                                   router,
                                   route,
                                   stats_recorder_of(snapshot->stats, route->config, context->index,
                                                     &context->access_log)};
    }
    if (find_channels(router))
        return router;
    router_release(router);
    return NULL;
}
