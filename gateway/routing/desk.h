/* One reactor's service, and all that its calls share across reloads. It hands each request to the
 * router of the latest plan, and keeps that router until the call is done. */
#pragma once

#include "gateway/routing/plan.h"
#include "gateway/stats/meter.h"
#include "rpc/transport/frontend.h"
#include "rpc/upstream/channel.h"

struct desk {
    struct service service;
    struct channel_pool channel_pool;
    struct router *router;      /* A reference. NULL until there is a plan. */
    struct router *next_router; /* Likewise, between desk_prepare and its sequel. */
    struct list health_watches;
    bool is_draining;

    size_t index; /* The reactor's. */
    struct access_log access_log;
    struct request_observer
        observer;          /* For requests that are refused before they reach a router. */
    struct meter unrouted; /* Its account passes from plan to plan. */
};

void desk_init(struct desk *desk, struct loop *loop, size_t index, struct log_writer *access_log);
/* Once its last call is done. */
void desk_fini(struct desk *desk);

/* Makes a router for `plan`, and changes nothing yet. False when memory runs out. */
MUST_USE bool desk_prepare(struct desk *desk, struct plan *plan);
/* Routes new calls by the prepared plan. False if memory ran out, and so some upstream keeps its
 * old endpoints. */
MUST_USE bool desk_switch(struct desk *desk);
/* Drops the prepared plan, if any. */
void desk_discard(struct desk *desk);

/* Tells those who watch the gateway's health that it is stopping. */
void desk_drain(struct desk *desk);

/* Closes every upstream connection. All is freed once the loop has turned. */
void desk_close(struct desk *desk);
