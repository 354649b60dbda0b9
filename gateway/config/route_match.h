/* Checks a route's `match` for forms that no real request path has. Used by route_reachability.c.
 */
#pragma once

#include "gateway/config/loader.h"

void check_route_match(struct loader *loader, const struct route_config *route);
