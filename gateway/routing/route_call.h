/* Builds the chain of calls that serves a request: filters, a codec, then the route's action. Both
 * functions return as call_open_fn does, and the call enforces the request's deadline. */
#pragma once

#include "gateway/routing/router.h"

/* Routes and admits a client's request, and builds the whole chain. */
struct call *router_open(struct router *router, struct request *request, struct caller *caller);

/* Builds only the action, for a request that route_admit has accepted. If the destination speaks
 * gRPC, the request must be gRPC. */
struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller);
