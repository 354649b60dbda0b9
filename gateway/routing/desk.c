#include "gateway/routing/desk.h"

#include "gateway/services/local.h"

static struct call *desk_open(struct service *service, struct request *request,
                              struct caller *caller) {
    struct router *router = CONTAINER_OF(service, struct desk, service)->router;
    return router ? router_open(router, request, caller) : NULL;
}

static void on_refusal_done(struct request_observer *observer, const struct request *request,
                            const struct status *status) {
    const struct meter *meter = &CONTAINER_OF(observer, struct desk, observer)->unrouted;
    meter_start(meter);
    meter_finish(meter, request, status);
}

void desk_init(struct desk *desk, struct loop *loop, size_t index, struct log_writer *access_log) {
    *desk = (struct desk){.service.open = desk_open,
                          .channel_pool.loop = loop,
                          .index = index,
                          .observer.on_done = on_refusal_done};
    access_log_init(&desk->access_log, access_log, loop);
}

void desk_fini(struct desk *desk) {
    access_log_fini(&desk->access_log);
}

bool desk_prepare(struct desk *desk, struct plan *plan) {
    desk->next_router = router_new(desk, plan);
    return desk->next_router != NULL;
}

void desk_discard(struct desk *desk) {
    router_release(desk->next_router);
    desk->next_router = NULL;
}

bool desk_switch(struct desk *desk) {
    struct plan *plan = desk->next_router->plan;
    router_release(desk->router);
    desk->router = desk->next_router;
    desk->next_router = NULL;
    desk->unrouted = meter_of(plan->ledger, NULL, desk->index, &desk->access_log);
    desk->service.observer = &desk->observer;
    desk->service.header_size = plan->config->limits.header_size;
    desk->service.streams = (uint32_t)plan->config->limits.streams;
    desk->service.handshake_timeout_ns = plan->config->limits.handshake_timeout_ns;
    desk->service.header_timeout_ns = plan->config->limits.header_timeout_ns;
    desk->service.idle_timeout_ns = plan->config->limits.idle_timeout_ns;
    desk->service.connection_age_ns = plan->config->limits.connection_age_ns;
    return channel_pool_refresh(&desk->channel_pool);
}

void desk_drain(struct desk *desk) {
    desk->is_draining = true;
    health_end_watches(desk);
}

void desk_close(struct desk *desk) {
    channel_pool_close(&desk->channel_pool);
    router_release(desk->router);
    desk->router = NULL;
}
