/* Finds the endpoints of one upstream that are the same server. */
#pragma once

#include "gateway/discovery/resolved_endpoints.h"

/* Sets `original` in each vacancy that repeats another. A name that shares only some of its
 * addresses with another endpoint `may_differ` from it. False when
 * memory runs out. */
MUST_USE bool duplicates_mark(const struct upstream_config *upstream,
                              struct resolved_endpoint *resolved_endpoints, size_t count);
