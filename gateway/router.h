/* One reactor's service: finds where a request should go, and builds the call for that. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/plan.h"
#include "rpc/frontend.h"

struct router {
    struct service service;
    struct loop *loop;
    const struct plan *plan;
    struct catalog *catalog;
    struct upstream **upstreams; /* This reactor's, in the configuration's order. */
    size_t upstream_count;
    struct list health_watches;
    bool is_draining;
};

/* Borrows `plan` and `catalog`. NULL when memory runs out. */
struct router *router_new(struct loop *loop, const struct plan *plan, struct catalog *catalog);
/* Tells those who watch the gateway's health that it is stopping. */
void router_drain(struct router *router);
/* Closes every upstream connection. Let the loop turn before router_free. */
void router_close(struct router *router);
void router_free(struct router *router);

/* The resolver has news. */
void router_on_resolved(struct router *router);

/* Where a request goes. A plain value. */
struct destination {
    struct router *router;
    const struct route_config *route; /* NULL for a built-in service that needs no route. */
    size_t upstream;                  /* An index, or LOCAL_UPSTREAM. */
    struct target target; /* Unless it is local. Setting its endpoint overrides a route's fanout. */
};

/* False if no route matches. */
MUST_USE bool router_find(struct router *router, const struct request *request,
                          struct destination *out);

/* The status for a request that router_find has failed. */
struct status router_no_route(const struct request *request);

static inline const char *destination_name(const struct destination *destination) {
    return destination->target.upstream ? destination->target.upstream->settings->name : "local";
}

static inline bool destination_speaks_grpc(const struct destination *destination) {
    return !destination->target.upstream ||
           destination->target.upstream->settings->protocol == PROTOCOL_GRPC;
}

/* Brings the request's deadline within the route's timeout. */
static inline void destination_limit_time(const struct destination *destination,
                                          struct request *request) {
    if (destination->route && destination->route->timeout_ns)
        request_limit_time(request, destination->route->timeout_ns);
}

static inline bool destination_fans_out(const struct destination *destination) {
    return destination->route && destination->route->fanout.item.line &&
           !destination->target.endpoint;
}

/* The call, not yet started, as service.open returns it. It enforces the request's deadline, which
 * it first brings within the route's timeout. */
struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller);
