#include "gateway/routing/router.h"

#include "engine/slots/queued_call.h"
#include "gateway/keys/key.h"
#include "gateway/routing/placeholder.h"
#include "gateway/routing/route_choice.h"
#include "gateway/tracing/server_span.h"
#include "rpc/codecs/inference/codec.h"

#include <stdlib.h>

struct route_context *router_accept(struct router *router, const struct route *route,
                                    struct request *request) {
    struct route_context *context = router_context_of(router, route);
    request->observer = &context->observer;
    if (route->action == ROUTE_LOCAL && route->config && inference_is_http_path(request->path) &&
        !request->is_grpc && !request->rest)
        request->codec = &inference_codec;
    router_retain(router);
    stats_recorder_start(&context->recorder);
    return context;
}

struct destination destination_of_route(struct router *router, const struct route *route,
                                        const struct request *request) {
    const struct route_config *config = route->config;
    struct destination destination = {.router = router, .route = route, .upstream = LOCAL_UPSTREAM};
    if (route->action == ROUTE_LOCAL)
        return destination;
    destination.upstream = config->upstream;
    destination.target.channel = router->channels[config->upstream];
    destination.target.wait_for_ready = config->wait_for_ready && !route->is_placeholder;
    destination.target.policy = config->has_retry_policy ? &config->retry_policy : NULL;
    if (is_health_or_reflection(request->path))
        return destination;
    destination.target.admission = slot_admission(config->priority);
    if (config->reply_timeouts.first_reply_ns || config->reply_timeouts.stream_idle_ns)
        destination.target.timeouts = &config->reply_timeouts;
    return destination;
}

struct destination router_find(struct router *router, const struct request *request) {
    const struct route *route = route_choose_by_head(router->snapshot, request);
    return destination_of_route(
        router, route->is_placeholder ? placeholder_choose(router, request) : route, request);
}

bool route_serves(const struct route *route, const struct request *request) {
    return route->config || is_health_or_reflection(request->path);
}

void route_set_keys(const struct route *route, struct request *request,
                    const struct field_set *fields) {
    const struct key_config *hash = route->hash, *share_by = route->share_by;
    struct key key = hash ? key_of(hash, request, fields) : (struct key){0};
    bool has_field = (hash && hash->field) || (share_by && share_by->field) || route->limit_by;
    request->keys = (struct request_keys){.hash = key.hash,
                                          .has_hash = key.is_present,
                                          .awaits_fields = has_field && !fields &&
                                                           !is_health_or_reflection(request->path)};
    if (route->limit_by)
        request->rate_group = key_group(route->limit_by, key_of(route->limit_by, request, fields));
    if (share_by)
        request->keys.group =
            queue_group_id(key_group(share_by, key_of(share_by, request, fields)));
}

struct status route_admit_by_fields(const struct router *router, const struct route *route,
                                    struct request *request, const struct field_set *fields) {
    const struct snapshot *snapshot = router->snapshot;
    struct status status = {0};
    if (route->is_placeholder) {
        placeholder_admit(router, request);
        return status;
    }
    if (!route_serves(route, request))
        return route_refuse_unmatched(snapshot, request, fields);
    if (route->config && route_table_has_guards(&snapshot->route_table, request))
        status = route_check_ambiguity(snapshot, route, request, fields);
    if (route->config && route->config->timeout_ns)
        request_limit_time(request, route->config->timeout_ns);
    if (status.code == RPC_OK && route->filters)
        status = filters_on_request(route->filters, router->context->index, request);
    /* A message that could not be read here may be readable once its codec has converted it. */
    if (route->hash || route->share_by || route->limit_by)
        route_set_keys(route, request, fields && !fields->problem ? fields : NULL);
    return status;
}

static void finish_call(const struct route_context *context, const struct request *request,
                        const struct status *status) {
    stats_recorder_finish(&context->recorder, request, status);
    router_release(context->router);
}

OUT_OF_LINE static void finish_sampled_call(const struct route_context *context,
                                            const struct request *request,
                                            const struct status *status) {
    struct destination destination = destination_of(context, request);
    server_span_end(request, status, context->recorder.route,
                    context->route->config && destination_speaks_grpc(&destination));
    finish_call(context, request, status);
}

static void on_call_done(struct request_observer *observer, const struct request *request,
                         const struct status *status) {
    const struct route_context *context = CONTAINER_OF(observer, struct route_context, observer);
    if (request->stats->span)
        finish_sampled_call(context, request, status);
    else
        finish_call(context, request, status);
}

static void dispose(struct task *task) {
    struct router *router = CONTAINER_OF(task, struct router, disposal);
    for (size_t i = 0; router->channels && i < router->snapshot->config->upstreams.count; i++)
        channel_release(router->channels[i]);
    free(router->channels);
    snapshot_release(router->snapshot);
    free(router);
}

void router_retain(struct router *router) {
    router->references++;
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
    size_t count = snapshot->route_count;
    struct router *router = malloc(sizeof *router + count * sizeof(struct route_context));
    if (!router)
        return NULL;
    *router = (struct router){.loop = context->channel_pool.loop,
                              .context = context,
                              .snapshot = snapshot_retain(snapshot),
                              .references = 1,
                              .disposal.run = dispose};
    for (size_t i = 0; i < count; i++) {
        const struct route *route = &snapshot->routes[i];
        router->routes[i] = (struct route_context){
            .observer.on_done = on_call_done,
            .router = router,
            .route = route,
            .recorder = stats_recorder_of(snapshot->stats, route->config, context->index,
                                          &context->access_log)};
    }
    if (find_channels(router))
        return router;
    router_release(router);
    return NULL;
}
