/* Reads YAML nodes into the configuration's structs, as the option table directs. */
#pragma once

#include "gateway/config/loader.h"

/* Fills `item` from `node`: applies the defaults, reads the keys, then runs the section's check. */
void read_section(struct loader *loader, const struct section *section, const yaml_node_t *node,
                  struct config_item *item);
