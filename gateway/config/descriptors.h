/* The descriptors that are known before any backend is asked. */
#pragma once

#include "gateway/config/loader.h"

/* Sets the configuration's `builtin`, from what was embedded at build time. */
void read_builtin_descriptors(struct loader *loader);

/* Sets the upstream's `schema`, from the file that it names. */
void read_descriptors(struct loader *loader, struct upstream_config *upstream);

void check_merged_fields(struct loader *loader, const struct route_config *route,
                         const struct schema *schema);
