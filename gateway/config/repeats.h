/* The checks of a route's `retry` and `hedge`, which together make its retry_policy. */
#pragma once

#include "gateway/config/loader.h"

void check_retry(struct loader *loader, void *item);

/* Once the route's upstream is known. NULL is `local`. */
void link_repeats(struct loader *loader, struct route_config *route,
                  const struct upstream_config *upstream);
