/* A preflight has neither the body of the request that it announces nor the values of its headers,
 * so it cannot tell which route that request will take. Any that it may take can answer, because
 * the request itself is checked again. */
#pragma once

#include "gateway/routing/route_table.h"

/* Returns the route, of those that the announced request may take, whose `origins` allow it most.
 * Returns NULL if none lists the origin, or if the request is not a preflight. */
const struct route_config *preflight_find_route(const struct route_table *table,
                                                const struct request *request);
