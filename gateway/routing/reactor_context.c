#include "gateway/routing/reactor_context.h"

#include "gateway/keys/key.h"
#include "gateway/routing/rest_call.h"
#include "gateway/routing/route_call.h"
#include "gateway/tracing/server_span.h"

static struct call *open_plainly(struct service *service, struct request *request,
                                 struct caller *caller) {
    struct router *router = CONTAINER_OF(service, struct reactor_context, service)->router;
    return router ? router_open(router, request, caller) : NULL;
}

/* For a configuration with an access log, tracing or REST, each of which acts before routing. */
static struct call *open_with_extras(struct service *service, struct request *request,
                                     struct caller *caller) {
    struct reactor_context *context = CONTAINER_OF(service, struct reactor_context, service);
    struct router *router = context->router;
    if (!router)
        return NULL;
    const struct config *config = router->snapshot->config;
    /* The connection may have closed by the time that the call is logged, so the name is copied. */
    const char *name =
        config->access_log && request->downstream ? key_client_name(request->downstream) : NULL;
    if (name)
        request->stats->client_name = strdup(name);
    if (config_is_set(&config->tracing.item) &&
        !server_span_begin(&context->exporter.tracer, config->tracing.sample, request))
        return call_new_ended(router->loop, caller, status_no_memory());
    return (router->snapshot->rest.count ? rest_call_open : router_open)(router, request, caller);
}

static void on_refusal_done(struct request_observer *observer, const struct request *request,
                            const struct status *status) {
    const struct stats_recorder *recorder =
        &CONTAINER_OF(observer, struct reactor_context, observer)->unrouted;
    if (request->stats->span)
        server_span_end(request, status, (struct text){0}, false);
    stats_recorder_start(recorder);
    stats_recorder_finish(recorder, request, status);
}

void reactor_context_init(struct reactor_context *context, struct loop *loop, size_t index,
                          struct log_writer *access_log, local_open_fn *open_local) {
    *context = (struct reactor_context){.service.open = open_plainly,
                                        .channel_pool.loop = loop,
                                        .open_local = open_local,
                                        .index = index,
                                        .observer.on_done = on_refusal_done};
    access_log_init(&context->access_log, access_log, loop);
    span_exporter_init(&context->exporter, &context->channel_pool);
}

void reactor_context_fini(struct reactor_context *context) {
    access_log_fini(&context->access_log);
    jwt_cache_fini(&context->jwt_cache);
    span_exporter_fini(&context->exporter);
}

bool reactor_context_prepare(struct reactor_context *context, struct snapshot *snapshot) {
    context->next_router = router_new(context, snapshot);
    return context->next_router != NULL;
}

void reactor_context_discard(struct reactor_context *context) {
    router_release(context->next_router);
    context->next_router = NULL;
}

bool reactor_context_switch(struct reactor_context *context) {
    struct snapshot *snapshot = context->next_router->snapshot;
    const struct tracing_config *tracing = &snapshot->config->tracing;
    bool is_tracing = config_is_set(&tracing->item);
    bool is_complete = span_exporter_configure(
        &context->exporter, is_tracing ? snapshot->upstreams[tracing->upstream] : NULL,
        tracing->service);
    router_release(context->router);
    context->router = context->next_router;
    context->next_router = NULL;
    context->unrouted =
        stats_recorder_of(snapshot->stats, NULL, context->index, &context->access_log);
    context->service.open = is_tracing || snapshot->config->access_log || snapshot->rest.count
                                ? open_with_extras
                                : open_plainly;
    context->service.observer = &context->observer;
    context->service.header_size = snapshot->config->limits.header_size;
    context->service.streams = (uint32_t)snapshot->config->limits.streams;
    context->service.handshake_timeout_ns = snapshot->config->limits.handshake_timeout_ns;
    context->service.header_timeout_ns = snapshot->config->limits.header_timeout_ns;
    context->service.idle_timeout_ns = snapshot->config->limits.idle_timeout_ns;
    context->service.connection_age_ns = snapshot->config->limits.connection_age_ns;
    return channel_pool_refresh(&context->channel_pool) && is_complete;
}

void reactor_context_close(struct reactor_context *context) {
    mirror_pool_close(&context->mirrors);
    span_exporter_close(&context->exporter);
    channel_pool_close(&context->channel_pool);
    router_release(context->router);
    context->router = NULL;
}
