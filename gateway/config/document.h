/* Parses text into a YAML document, and explains common syntax errors. */
#pragma once

#include "gateway/config/loader.h"

/* Returns false after reporting an error. Otherwise `out` has a root, and the caller deletes it. */
MUST_USE bool document_parse(struct loader *loader, struct text text, yaml_document_t *out);
