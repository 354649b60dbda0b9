#include "gateway/router.h"

#include <stdlib.h>

enum { QUOTED_PATH_SIZE = 200 };

static bool is_reflection(const struct request *request) {
    return text_starts_with(request->path, TEXT("/grpc.reflection."));
}

static bool is_health_check(const struct request *request) {
    return text_starts_with(request->path, TEXT("/grpc.health.v1.Health/"));
}

static struct call *open_fanout(struct router *router, const struct route_config *route,
                                const struct target *target, struct request *request,
                                struct caller *caller) {
    if (!request->is_grpc) {
        struct status refusal =
            status_new(RPC_INVALID_ARGUMENT, "the route %s fans out, and takes only gRPC requests",
                       route->match);
        refusal.http_status = 415;
        return call_new_ended(router->loop, caller, refusal);
    }
    struct fanout_settings settings = {route->fanout.rules, route->merge.kind,
                                       router->plan->config->limits.message_size};
    return fanout_new(&settings, target, request, caller);
}

static struct call *router_open(struct service *service, struct request *request,
                                struct caller *caller) {
    struct router *router = CONTAINER_OF(service, struct router, service);
    const struct plan *plan = router->plan;
    const struct route_config *route = route_table_find(&plan->routes, request);
    if (!route)
        return call_new_ended(router->loop, caller,
                              status_new(RPC_UNIMPLEMENTED, "no route matches %.*s",
                                         TEXT_ARGS(text_clip(request->path, QUOTED_PATH_SIZE))));
    if (route->timeout_ns)
        request_limit_time(request, route->timeout_ns);

    struct target target = {.upstream = router->upstreams[route->upstream],
                            .wait_for_ready = route->wait_for_ready};
    const struct slot_gate *slots = &plan->gates[route - plan->config->routes.at];
    if (slots->seats && !is_reflection(request) && !is_health_check(request))
        target.gate = &slots->gate;
    /* Reflection is a dialogue, which one endpoint can hold for them all. */
    if (route->fanout.item.line && !is_reflection(request))
        return open_fanout(router, route, &target, request, caller);

    struct call *call = forward_new(&target, request, caller);
    if (call)
        call_set_deadline(call, request->deadline_ns);
    return call;
}

struct router *router_new(struct loop *loop, const struct plan *plan) {
    const struct config *config = plan->config;
    struct router *router = malloc(sizeof *router);
    if (!router)
        return NULL;
    *router = (struct router){
        .service = {router_open, config->limits.header_size, (uint32_t)config->limits.streams},
        .loop = loop,
        .plan = plan,
        .upstreams = calloc(config->upstreams.count + 1, sizeof(void *))};
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct upstream *upstream =
            router->upstreams ? upstream_new(loop, &config->upstreams.at[i].settings) : NULL;
        if (!upstream) {
            router_free(router);
            return NULL;
        }
        router->upstreams[router->upstream_count++] = upstream;
    }
    return router;
}

void router_close(struct router *router) {
    for (size_t i = 0; i < router->upstream_count; i++)
        upstream_close(router->upstreams[i]);
}

void router_free(struct router *router) {
    if (!router)
        return;
    for (size_t i = 0; i < router->upstream_count; i++)
        upstream_free(router->upstreams[i]);
    free(router->upstreams);
    free(router);
}

void router_on_resolved(struct router *router) {
    for (size_t i = 0; i < router->upstream_count; i++)
        for (size_t j = 0; j < router->upstreams[i]->endpoint_count; j++)
            endpoint_on_resolved(&router->upstreams[i]->endpoints[j]);
}
