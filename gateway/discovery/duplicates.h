/* Finds the endpoints of one upstream that are the same server. */
#pragma once

#include "gateway/discovery/resolved_endpoints.h"

/* Sets `original` in each endpoint that duplicates another, if the upstream `may_fan_out`. Also
 * sets `may_differ` for a name that shares only some addresses. Returns false if memory runs out.
 */
MUST_USE bool duplicates_mark(const struct upstream_config *upstream,
                              struct resolved_endpoint *list, size_t count);
