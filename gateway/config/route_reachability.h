/* Whether a route can match the requests that it was meant for. Those that a guarded route misses
 * may take an open one, so for a route with `auth` each finding is a mistake, not a warning. */
#pragma once

#include "gateway/config/loader.h"

/* Needs a configuration that has no mistakes so far, with its routes linked to their upstreams. */
void check_routes_can_match(struct loader *loader);
