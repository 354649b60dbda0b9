/* One reactor's use of one plan: finds where a request should go, and builds the call for that. */
#pragma once

#include "gateway/routing/reactor_context.h"

/* What a request is bound to until its call is done. */
struct route_context {
    struct request_observer observer;
    struct router *router;
    struct stats_recorder recorder;
};

struct router {
    struct loop *loop;
    struct reactor_context *context;
    struct snapshot *snapshot; /* A reference. */
    struct channel **channels; /* References, in the configuration's order. */

    /* The rest is private. */
    size_t references;
    struct task disposal;
    struct route_context route_contexts[]; /* One for each route, and then one for no route. */
};

/* The caller has the only reference. NULL when memory runs out. */
struct router *router_new(struct reactor_context *context, struct snapshot *snapshot);
/* It is freed no sooner than the end of the turn. Accepts NULL. */
void router_release(struct router *router);

/* As service.open. The router lasts as long as the call. */
struct call *router_open(struct router *router, struct request *request, struct caller *caller);

/* Where a request goes. A plain value. */
struct destination {
    struct router *router;
    const struct route_config *route; /* NULL for a built-in service that needs no route. */
    size_t upstream;                  /* An index, or LOCAL_UPSTREAM. */
    struct target target; /* Unless it is local. Setting its endpoint overrides a route's fanout. */
    struct text device;   /* If it is local: a Gather's target, or empty. */
};

/* False if no route matches. */
MUST_USE bool router_find(struct router *router, const struct request *request,
                          struct destination *out);

/* The status for a request that router_find has failed. */
struct status router_no_route(const struct request *request);

static inline const char *destination_name(const struct destination *destination) {
    return destination->target.channel ? destination->target.channel->upstream->name : "local";
}

static inline bool destination_speaks_grpc(const struct destination *destination) {
    return !destination->target.channel ||
           destination->target.channel->upstream->protocol == PROTOCOL_GRPC;
}

/* Brings the request's deadline within the route's timeout. */
static inline void destination_limit_time(const struct destination *destination,
                                          struct request *request) {
    if (destination->route && destination->route->timeout_ns)
        request_limit_time(request, destination->route->timeout_ns);
}

static inline bool destination_fans_out(const struct destination *destination) {
    return destination->route && destination->route->fanout.item.line &&
           !destination->target.subchannel;
}

/* The call, not yet started, as service.open returns it. It enforces the request's deadline, which
 * it first brings within the route's timeout. If the destination speaks gRPC, so must `request`. */
struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller);
