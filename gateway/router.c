#include "gateway/router.h"

#include "gateway/services/local.h"
#include "gateway/typed_call.h"
#include "rpc/json/headers.h"
#include "rpc/json/transcoder.h"
#include "rpc/reflection/protocol.h"

#include <stdlib.h>

static size_t message_size(const struct destination *destination) {
    return destination->router->plan->config->limits.message_size;
}

bool router_find(struct router *router, const struct request *request, struct destination *out) {
    const struct plan *plan = router->plan;
    const struct route_config *route = route_table_find(&plan->routes, request);
    bool is_reflection = text_starts_with(request->path, TEXT(REFLECTION_PREFIX));
    bool is_health = text_starts_with(request->path, TEXT(HEALTH_PREFIX));
    /* Only a route that names reflection takes it away from the gateway. */
    if (is_reflection && route && !text_starts_with(text_of(route->match), TEXT(REFLECTION_PREFIX)))
        route = NULL;
    *out = (struct destination){
        .router = router, .route = route, .upstream = route ? route->upstream : LOCAL_UPSTREAM};
    if (out->upstream == LOCAL_UPSTREAM)
        return route || is_reflection || is_health;

    out->target.upstream = router->upstreams[route->upstream];
    out->target.wait_for_ready = route->wait_for_ready;
    const struct slot_gate *slots = &plan->gates[route - plan->config->routes.at];
    if (slots->seats && !is_reflection && !is_health)
        out->target.gate = &slots->gate;
    return true;
}

struct status router_no_route(const struct request *request) {
    return status_new(RPC_UNIMPLEMENTED, "no route matches %.*s",
                      TEXT_ARGS(request_quoted_path(request)));
}

/* Building calls. */

static struct call *open_fanout(const struct destination *destination,
                                const struct merge_plan *fields, struct request *request,
                                struct caller *caller) {
    const struct route_config *route = destination->route;
    struct fanout_settings settings = {route->fanout.rules, route->merge.kind, fields,
                                       message_size(destination)};
    return fanout_new(&settings, &destination->target, request, caller);
}

static struct call *open_field_merge(struct typed_context *context, struct caller *caller) {
    const struct destination *destination = context->destination;
    if (!context->method)
        return typed_refuse(context, caller);
    struct merge_plan plan;
    struct status misfit =
        merge_plan_init(&plan, context->method->output, &destination->route->merge.rule);
    if (misfit.code == RPC_OK)
        return open_fanout(destination, &plan, context->request, caller);
    struct status refusal =
        status_new(RPC_FAILED_PRECONDITION, "the merge of route %s is wrong: %s",
                   destination->route->match, status_message(&misfit).data);
    status_fini(&misfit);
    return call_new_ended(destination->router->loop, caller, refusal);
}

static struct call *refuse_content(const struct destination *destination,
                                   const struct request *request, struct caller *caller) {
    struct status refusal = status_new(
        RPC_INVALID_ARGUMENT, "%.*s takes gRPC, or a POST of JSON to /package.Service/Method",
        TEXT_ARGS(request_quoted_path(request)));
    refusal.http_status = text_equals(request->method, TEXT("POST")) ? 415 : 400;
    return call_new_ended(destination->router->loop, caller, refusal);
}

struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller) {
    bool is_local = destination->upstream == LOCAL_UPSTREAM;
    bool fans_out = destination_fans_out(destination);
    destination_limit_time(destination, request);
    if ((is_local || fans_out) && !request->is_grpc)
        return refuse_content(destination, request, caller);
    if (is_local)
        return local_call_new(destination->router, request, caller);
    if (fans_out && destination->route->merge.has_fields)
        return typed_call_new(destination, request, open_field_merge, NULL, caller);
    if (fans_out)
        return open_fanout(destination, NULL, request, caller);
    struct call *call = forward_new(&destination->target, request, caller);
    if (call)
        call_set_deadline(call, request->deadline_ns);
    return call;
}

static struct call *open_transcoded(void *context, struct request *request, struct caller *caller) {
    return destination_open(((struct typed_context *)context)->destination, request, caller);
}

static struct call *open_json(struct typed_context *context, struct caller *caller) {
    const struct destination *destination = context->destination;
    if (!context->method)
        return typed_refuse(context, caller);
    struct transcoder_settings settings = {.method = context->method,
                                           .message_size = message_size(destination),
                                           .has_many_replies =
                                               destination_fans_out(destination) &&
                                               destination->route->merge.kind == MERGE_STREAM,
                                           .open = open_transcoded,
                                           .argument = context};
    return transcoder_new(&settings, destination->router->loop, context->request, caller);
}

static struct call *router_open(struct service *service, struct request *request,
                                struct caller *caller) {
    struct router *router = CONTAINER_OF(service, struct router, service);
    struct destination destination;
    if (!router_find(router, request, &destination))
        return call_new_ended(router->loop, caller, router_no_route(request));
    if (!json_is_call(request) || !destination_speaks_grpc(&destination))
        return destination_open(&destination, request, caller);
    struct status refusal = json_check_call(request);
    return refusal.code == RPC_OK ? typed_call_new(&destination, request, open_json, NULL, caller)
                                  : call_new_ended(router->loop, caller, refusal);
}

/* Starting and stopping. */

struct router *router_new(struct loop *loop, const struct plan *plan, struct catalog *catalog) {
    const struct config *config = plan->config;
    struct router *router = malloc(sizeof *router);
    if (!router)
        return NULL;
    *router = (struct router){
        .service = {router_open, config->limits.header_size, (uint32_t)config->limits.streams},
        .loop = loop,
        .plan = plan,
        .catalog = catalog,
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

void router_drain(struct router *router) {
    router->is_draining = true;
    health_end_watches(router);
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
        upstream_on_resolved(router->upstreams[i]);
}
