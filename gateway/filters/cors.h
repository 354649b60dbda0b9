/* A route's `origins`. */
#pragma once

#include "gateway/filters/filter.h"

/* Admits or refuses a request by its Origin, and answers a preflight, as filter_ops.on_request. */
MUST_USE struct status cors_admit(const struct route_config *route, struct request *request);
