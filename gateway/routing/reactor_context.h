/* One reactor's service, and all that its calls share across reloads. It hands each request to the
 * router of the latest plan, and keeps that router until the call is done. */
#pragma once

#include "gateway/routing/snapshot.h"
#include "gateway/stats/stats_recorder.h"
#include "rpc/transport/frontend.h"
#include "rpc/upstream/channel.h"

struct reactor_context {
    struct service service;
    struct channel_pool channel_pool;
    struct router *router;      /* A reference. NULL until there is a plan. */
    struct router *next_router; /* Likewise, between reactor_context_prepare and its sequel. */
    struct list health_watches;
    bool is_draining;

    size_t index; /* The reactor's. */
    struct access_log access_log;
    struct request_observer
        observer;                   /* For requests that are refused before they reach a router. */
    struct stats_recorder unrouted; /* Its account passes from plan to plan. */
};

void reactor_context_init(struct reactor_context *context, struct loop *loop, size_t index,
                          struct log_writer *access_log);
/* Once its last call is done. */
void reactor_context_fini(struct reactor_context *context);

/* Makes a router for `plan`, and changes nothing yet. False when memory runs out. */
MUST_USE bool reactor_context_prepare(struct reactor_context *context, struct snapshot *snapshot);
/* Routes new calls by the prepared plan. False if memory ran out, and so some upstream keeps its
 * old endpoints. */
MUST_USE bool reactor_context_switch(struct reactor_context *context);
/* Drops the prepared plan, if any. */
void reactor_context_discard(struct reactor_context *context);

/* Tells those who watch the gateway's health that it is stopping. */
void reactor_context_drain(struct reactor_context *context);

/* Closes every upstream connection. All is freed once the loop has turned. */
void reactor_context_close(struct reactor_context *context);
