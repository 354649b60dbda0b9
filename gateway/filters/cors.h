/* A route's `origins`. */
#pragma once

#include "gateway/filters/filter.h"

/* What the route allows a page from `origin`. CORS_OFF if `origin` is absent. */
enum cors_grant cors_find_grant(const struct route_config *route, struct text origin);
/* Whether the route refuses a page from `origin`, which may be absent. Without `origins`, only a
 * route to a plain HTTP upstream admits pages. */
bool cors_refuses(const struct config *config, const struct route_config *route,
                  struct text origin);
