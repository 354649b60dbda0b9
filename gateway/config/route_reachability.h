/* Checks that each route can match the requests that it was written for. A request that misses a
 * route with `auth` may take a route without, so for such a route a problem is an error. For other
 * routes it is a warning. */
#pragma once

#include "gateway/config/loader.h"

/* The configuration must have no errors so far, and its routes must be linked to upstreams. */
void check_routes_can_match(struct loader *loader);
/* The part of that check that concerns one route's `match`. */
void check_route_match(struct loader *loader, const struct route_config *route);
