/* One reactor's routing state, which outlives reloads. Its `service` hands each request to the
 * router of the latest snapshot. Use it only on that reactor. */
#pragma once

#include "gateway/jwt/verifier.h"
#include "gateway/routing/mirror.h"
#include "gateway/routing/snapshot.h"
#include "gateway/stats/stats_recorder.h"
#include "gateway/tracing/exporter.h"
#include "rpc/transport/frontend.h"

struct destination;
/* Opens a call to a built-in service. Returns as call_open_fn does. */
typedef struct call *local_open_fn(const struct destination *destination, struct request *request,
                                   struct caller *caller);

struct reactor_context {
    struct service service;
    struct channel_pool channel_pool;
    local_open_fn *open_local;
    struct router *router;      /* A reference. NULL until the first snapshot is in force. */
    struct router *next_router; /* A reference, from a prepare until its switch or discard. */
    struct list health_watches; /* The open Health/Watch calls. */
    struct jwt_cache jwt_cache;
    bool is_draining;
    bool is_replaced; /* Another process has the listeners, so the service itself stays up. */

    size_t index; /* The reactor's index among all reactors. */
    struct access_log access_log;
    struct span_exporter exporter;
    struct mirror_pool mirrors;
    /* These count the requests that are refused before they reach a router. */
    struct request_observer observer;
    struct stats_recorder unrouted;
};

void reactor_context_init(struct reactor_context *context, struct loop *loop, size_t index,
                          struct log_writer *access_log, local_open_fn *open_local);
/* Call it after the reactor's last call is done. */
void reactor_context_fini(struct reactor_context *context);

/* Whether probes must fail. After an upgrade they must not, since the address is still served. */
static inline bool reactor_context_is_stopping(const struct reactor_context *context) {
    return context->is_draining && !context->is_replaced;
}

/* Makes a router for `snapshot`, without using it yet. Returns false when memory runs out. */
MUST_USE bool reactor_context_prepare(struct reactor_context *context, struct snapshot *snapshot);
/* Routes new calls with the prepared router. Returns false if memory ran out, in which case some
 * upstream keeps its old endpoints. */
MUST_USE bool reactor_context_switch(struct reactor_context *context);
/* Drops the prepared router, if there is one. */
void reactor_context_discard(struct reactor_context *context);

/* Closes every upstream connection. The memory is freed during the loop's next turn. */
void reactor_context_close(struct reactor_context *context);
