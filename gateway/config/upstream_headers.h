/* An upstream's `headers` and `authority`. No message quotes a header's value. */
#pragma once

#include "gateway/config/loader.h"

void check_upstream_header(struct loader *loader, void *item);

/* Checks them against the rest of the configuration, and sets the upstream's `connections.edits`.
 */
void link_upstream_headers(struct loader *loader, struct upstream_config *upstream);
