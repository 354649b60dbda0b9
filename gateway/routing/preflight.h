/* A preflight names the headers of the request that it announces, but does not have their values.
 * So it can miss the route that this request will take. */
#pragma once

#include "gateway/routing/router.h"

/* Takes `refusal`, with which a route has refused a request. Returns it, unless the
 * request is a preflight that a route with a condition on those headers answers. */
COLD struct status preflight_reconsider(const struct router *router, struct request *request,
                                        struct status refusal);
