/* Opens the call of a route that has `fanout`, with the merge plan for the request's method. */
#pragma once

#include "gateway/routing/router.h"

/* Returns as call_open_fn does. The call enforces the request's deadline. */
struct call *fanout_route_open(const struct destination *destination, struct request *request,
                               struct caller *caller);
