/* Checks that a fan-out's upstream lists each server once, and has `expect` on each `discover`. */
#pragma once

#include "gateway/config/loader.h"

/* Also sets each upstream's `has_fanout`, `may_fan_out` and `lacks_expect`. The routes must already
 * be linked to their upstreams. */
void link_fanouts(struct loader *loader);
