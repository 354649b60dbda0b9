/* One reactor's service: finds a request's route, and builds the call that the route asks for. */
#pragma once

#include "gateway/plan.h"
#include "rpc/frontend.h"

struct router {
    struct service service;
    struct loop *loop;
    const struct plan *plan;
    struct upstream **upstreams; /* This reactor's, in the configuration's order. */
    size_t upstream_count;
};

/* Borrows `plan`. NULL when memory runs out. */
struct router *router_new(struct loop *loop, const struct plan *plan);
/* Closes every upstream connection. Let the loop turn before router_free. */
void router_close(struct router *router);
void router_free(struct router *router);

/* The resolver has news. */
void router_on_resolved(struct router *router);
