/* The checks of a route's `match`, for route_checks.c. */
#pragma once

#include "gateway/config/loader.h"

void check_route_match(struct loader *loader, const struct route_config *route);
