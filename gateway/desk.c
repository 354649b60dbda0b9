#include "gateway/desk.h"

#include "gateway/services/local.h"

static struct call *desk_open(struct service *service, struct request *request,
                              struct caller *caller) {
    struct router *router = CONTAINER_OF(service, struct desk, service)->router;
    return router ? router_open(router, request, caller) : NULL;
}

void desk_init(struct desk *desk, struct loop *loop) {
    *desk = (struct desk){.service.open = desk_open, .fleet.loop = loop};
}

bool desk_switch(struct desk *desk, struct plan *plan) {
    struct router *router = router_new(desk, plan);
    if (!router)
        return false;
    router_release(desk->router);
    desk->router = router;
    desk->service.header_size = plan->config->limits.header_size;
    desk->service.streams = (uint32_t)plan->config->limits.streams;
    desk->service.handshake_timeout_ns = plan->config->limits.handshake_timeout_ns;
    desk->service.header_timeout_ns = plan->config->limits.header_timeout_ns;
    fleet_refresh(&desk->fleet);
    return true;
}

void desk_drain(struct desk *desk) {
    desk->is_draining = true;
    health_end_watches(desk);
}

void desk_close(struct desk *desk) {
    fleet_close(&desk->fleet);
    router_release(desk->router);
    desk->router = NULL;
}
