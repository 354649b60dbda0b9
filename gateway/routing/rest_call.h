/* Resolves a REST request to its method before it is routed, so that the router, the filters and
 * the counters see a call of that method. A request that arrives before the bindings that it may
 * need waits for them, and is then routed by the configuration in force at that time. */
#pragma once

#include "gateway/routing/router.h"

/* Replaces router_open for a snapshot that has a route with `rest`. */
struct call *rest_call_open(struct router *router, struct request *request, struct caller *caller);
