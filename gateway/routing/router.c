#include "gateway/routing/router.h"

#include "engine/slots/queued_call.h"
#include "gateway/filters/auth.h"
#include "gateway/routing/grpc_checks.h"
#include "gateway/routing/typed_call.h"
#include "gateway/services/local.h"
#include "rpc/codecs/json/headers.h"
#include "rpc/codecs/json/transcoder.h"
#include "rpc/forward/retry.h"
#include "rpc/grpc/reflection.h"

#include <stdlib.h>

static size_t message_size(const struct destination *destination) {
    return destination->router->snapshot->config->limits.message_size;
}

bool router_find(struct router *router, const struct request *request, struct destination *out) {
    const struct snapshot *snapshot = router->snapshot;
    const struct route_config *route = route_table_find(&snapshot->routes, request);
    bool is_reflection = text_starts_with(request->path, TEXT(REFLECTION_PREFIX));
    bool is_health = text_starts_with(request->path, TEXT(HEALTH_PREFIX));
    /* Only a route that names reflection takes it away from the gateway. */
    if (is_reflection && route && !text_starts_with(text_of(route->match), TEXT(REFLECTION_PREFIX)))
        route = NULL;
    *out = (struct destination){
        .router = router, .route = route, .upstream = route ? route->upstream : LOCAL_UPSTREAM};
    if (out->upstream == LOCAL_UPSTREAM)
        return route || is_reflection || is_health;

    out->target.channel = router->channels[route->upstream];
    out->target.wait_for_ready = route->wait_for_ready;
    out->target.policy = route->has_repeats ? &route->repeats : NULL;
    if (!is_reflection && !is_health)
        out->target.admission = slot_admission(route->priority);
    return true;
}

struct status router_no_route(const struct request *request) {
    struct status status = status_new(RPC_UNIMPLEMENTED, "no route matches %.*s",
                                      TEXT_ARGS(request_quoted_path(request)));
    status.http_status = 404;
    return status;
}

/* Building calls. */

static struct call *open_fanout(const struct destination *destination,
                                const struct merge_plan *fields, struct schema *schema,
                                struct request *request, struct caller *caller) {
    const struct route_config *route = destination->route;
    struct fanout_settings settings = {route->fanout.rules,
                                       route->merge.kind,
                                       fields,
                                       message_size(destination),
                                       engine_offload(destination->router->snapshot->engine),
                                       schema};
    return fanout_new(&settings, &destination->target, request, caller);
}

static struct call *open_field_merge(struct typed_context *context, struct caller *caller) {
    const struct destination *destination = context->destination;
    if (!context->method)
        return typed_refuse(context, caller);
    struct merge_plan fields;
    struct status misfit =
        merge_plan_init(&fields, context->method->output, &destination->route->merge.rule);
    if (misfit.code == RPC_OK)
        return open_fanout(destination, &fields, context->schema, context->request, caller);
    struct status refusal =
        status_new(RPC_FAILED_PRECONDITION, "the merge of route %s is wrong: %s",
                   destination->route->match, status_message(&misfit).data);
    status_fini(&misfit);
    return call_new_ended(destination->router->loop, caller, refusal);
}

/* The file is checked for this, but DNS is not. */
static bool is_too_wide(const struct destination *destination) {
    return destination->target.channel->subchannel_list->count >
           destination->router->snapshot->config->limits.fanout_calls;
}

static struct call *refuse_width(const struct destination *destination, struct caller *caller) {
    return call_new_ended(destination->router->loop, caller,
                          status_new(RPC_RESOURCE_EXHAUSTED,
                                     "upstream %s has %zu endpoints, too many for a fan-out "
                                     "(limits.fanout_calls)",
                                     destination_name(destination),
                                     destination->target.channel->subchannel_list->count));
}

struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller) {
    bool is_local = destination->upstream == LOCAL_UPSTREAM;
    bool fans_out = destination_fans_out(destination);
    destination_limit_time(destination, request);
    struct status fault =
        destination_speaks_grpc(destination)
            ? request_tidy_binary_headers(request,
                                          destination->router->snapshot->config->limits.header_size)
            : (struct status){0};
    if (fault.code != RPC_OK)
        return call_new_ended(destination->router->loop, caller, fault);
    if (is_local)
        return local_call_new(destination, request, caller);
    if (fans_out && is_too_wide(destination))
        return refuse_width(destination, caller);
    if (fans_out && destination->route->merge.has_fields)
        return typed_call_new(destination, request, open_field_merge, NULL, caller);
    if (fans_out)
        return open_fanout(destination, NULL, NULL, request, caller);
    struct call *call = target_call_new(&destination->target, request, caller);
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
    struct transcoder_settings settings = {
        .method = context->method,
        .schema = context->schema,
        .offload = engine_conversions(destination->router->snapshot->engine),
        .message_size = message_size(destination),
        .has_many_replies =
            destination_fans_out(destination) && destination->route->merge.kind == MERGE_STREAM,
        .open = open_transcoded,
        .argument = context};
    return transcoder_new(&settings, destination->router->loop, context->request, caller);
}

struct call *router_open(struct router *router, struct request *request, struct caller *caller) {
    const struct config *config = router->snapshot->config;
    struct destination destination;
    bool is_routed = router_find(router, request, &destination);
    size_t index =
        destination.route ? (size_t)(destination.route - config->routes.at) : config->routes.count;
    request->observer = &router->route_contexts[index].observer;
    router->references++;
    stats_recorder_start(&router->route_contexts[index].recorder);
    if (!is_routed)
        return call_new_ended(router->loop, caller, router_no_route(request));
    struct status refusal = auth_admit(&router->snapshot->routes, destination.route, request);
    bool speaks_grpc = destination_speaks_grpc(&destination);
    if (refusal.code == RPC_OK && speaks_grpc)
        refusal = grpc_check_request(request);
    if (refusal.code != RPC_OK)
        return call_new_ended(router->loop, caller, refusal);
    if (request->is_grpc || !speaks_grpc)
        return destination_open(&destination, request, caller);
    refusal = json_check_call(request);
    return refusal.code == RPC_OK ? typed_call_new(&destination, request, open_json, NULL, caller)
                                  : call_new_ended(router->loop, caller, refusal);
}

/* Starting and ending. */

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

static bool find_upstreams(struct router *router) {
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
        const struct route_config *route = i < count ? &snapshot->config->routes.at[i] : NULL;
        router->route_contexts[i] = (struct route_context){
            {on_call_done},
            router,
            stats_recorder_of(snapshot->stats, route, context->index, &context->access_log)};
    }
    if (find_upstreams(router))
        return router;
    router_release(router);
    return NULL;
}
