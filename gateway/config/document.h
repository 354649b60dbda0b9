/* From a file to a YAML document, with advice for the usual slips of syntax. */
#pragma once

#include "gateway/config/loader.h"

/* On success the caller must delete `out`, which has a root. */
MUST_USE bool document_parse(struct loader *loader, struct text text, yaml_document_t *out);
/* The same, from the configuration's file. */
MUST_USE bool document_read(struct loader *loader, yaml_document_t *out);
