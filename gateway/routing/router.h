/* One reactor's view of one snapshot: finds where a request goes, and admits it. route_call.h then
 * builds the call. Use a router only on its reactor. */
#pragma once

#include "gateway/routing/reactor_context.h"
#include "rpc/fields/field_set.h"

/* One reactor's state for one route. */
struct route_context {
    struct request_observer observer; /* Counts a finished call, and releases the router. */
    struct router *router;
    const struct route *route;
    struct stats_recorder recorder;
    struct mirror_state mirror;
};

struct router {
    struct loop *loop;
    struct reactor_context *context;
    struct snapshot *snapshot; /* A reference. */
    struct channel **channels; /* References, in the order of the configuration's upstreams. */

    /* The rest is private. */
    size_t references;
    struct task disposal;
    struct route_context routes[]; /* One for each of the snapshot's routes. */
};

/* Returns the only reference, or NULL when memory runs out. */
struct router *router_new(struct reactor_context *context, struct snapshot *snapshot);
void router_retain(struct router *router);
/* The router is freed no sooner than the end of the turn. Accepts NULL. */
void router_release(struct router *router);

static inline struct route_context *router_context_of(struct router *router,
                                                      const struct route *route) {
    return &router->routes[route - router->snapshot->routes];
}

/* Starts counting a client's request on its route, which is not a placeholder. The router stays
 * alive until the request's call is done. */
struct route_context *router_accept(struct router *router, const struct route *route,
                                    struct request *request);

/* Where a request goes. A plain value. */
struct destination {
    struct router *router;
    const struct route *route;
    size_t upstream;      /* An index, or LOCAL_UPSTREAM. */
    struct target target; /* Zero for a local route. A subchannel or shard turns fan-out off. */
    struct text device;   /* For a local route, the device that a Gather chose, if any. */
};

struct destination destination_of_route(struct router *router, const struct route *route,
                                        const struct request *request);

static inline struct destination destination_of(const struct route_context *route,
                                                const struct request *request) {
    return destination_of_route(route->router, route->route, request);
}

/* Finds the destination of a request that is not counted itself, such as one of a Gather's. Its
 * route may be a placeholder: see placeholder.h. */
struct destination router_find(struct router *router, const struct request *request);

/* False if no route matched the request, and it is not for a service that needs none. */
bool route_serves(const struct route *route, const struct request *request);

/* Brings the request's deadline within the route's timeout, runs the filters' `on_request`, and
 * sets the request's keys. Also fails if no route matched, or if a backend could take the request
 * for a guarded route's. `fields` is NULL unless they chose the route. */
MUST_USE struct status route_admit_by_fields(const struct router *router, const struct route *route,
                                             struct request *request,
                                             const struct field_set *fields);

MUST_USE static inline struct status
route_admit(const struct router *router, const struct route *route, struct request *request) {
    return route_admit_by_fields(router, route, request, NULL);
}

/* Without `fields`, a key that is a field is left for destination_open to read. */
void route_set_keys(const struct route *route, struct request *request,
                    const struct field_set *fields);

static inline struct verifier router_verifier(const struct router *router) {
    return (struct verifier){router->loop, &router->context->jwt_cache, router->snapshot->providers,
                             router->snapshot->engine};
}

/* The route's filter chain, followed by `open`. */
static inline struct filter_next route_filters(const struct router *router,
                                               const struct route *route, call_open_fn *open,
                                               void *argument) {
    return (struct filter_next){route->filters, router->loop, router->context->index, open,
                                argument};
}

static inline const struct limits_config *
destination_limits(const struct destination *destination) {
    return &destination->router->snapshot->config->limits;
}

static inline const char *destination_name(const struct destination *destination) {
    return destination->target.channel ? destination->target.channel->upstream->name : "local";
}

static inline bool destination_speaks_grpc(const struct destination *destination) {
    return !destination->target.channel ||
           destination->target.channel->upstream->protocol == PROTOCOL_GRPC;
}

static inline bool destination_fans_out(const struct destination *destination) {
    return destination->route->action == ROUTE_FAN_OUT && !destination->target.subchannel &&
           !destination->target.shard;
}
