/* The OpenAPI 3.0 document of every method that can be called as JSON, with its REST paths. */
#pragma once

#include "gateway/config/config.h"

/* `schemas` has a schema or NULL for each upstream. Running out of memory marks `out` as broken. */
void openapi_write(const struct config *config, struct schema *const *schemas, struct string *out);
