/* Reads a file's text into the configuration's structs, as the option table directs. */
#pragma once

#include "gateway/config/loader.h"

/* Returns false after reporting an error. Otherwise `out` has a root, and the caller deletes it. */
MUST_USE bool document_parse(struct loader *loader, struct text text, yaml_document_t *out);

/* Fills `item` from `node`: applies the defaults, reads the keys, then runs the section's check. */
void read_section(struct loader *loader, const struct section *section, const yaml_node_t *node,
                  struct config_item *item);
