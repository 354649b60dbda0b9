/* What a fan-out needs of its upstream's endpoints. */
#pragma once

#include "gateway/config/loader.h"

/* Notes which upstreams are broadcast to, and checks those that a route fans out to. The routes
 * must have been linked to their upstreams. */
void link_fanouts(struct loader *loader);
