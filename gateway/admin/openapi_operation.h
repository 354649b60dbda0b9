/* Writes one REST binding as an OpenAPI 3.0 operation. Running out of memory marks the output as
 * broken. */
#pragma once

#include "gateway/admin/openapi_types.h"
#include "gateway/config/config.h"
#include "rpc/codecs/rest/binding.h"

#define OPENAPI_ERROR "fangate-error" /* No protobuf name has a dash. */
#define OPENAPI_BEARER "bearer"

struct openapi_operation {
    const struct rest_binding *binding;
    const struct route_config *route; /* NULL for a method that needs none. */
    /* A template of the same shape as the binding's, whose names the path's parameters have. */
    const struct path_template *names;
    struct text id;
};

/* OpenAPI has no parameter of several segments, so each wildcard is a parameter of its own. Without
 * `has_names`, they are all written as {}. */
void openapi_add_path(const struct path_template *template, bool has_names, struct string *out);

void openapi_add_operation(struct openapi_types *types, const struct openapi_operation *operation,
                           struct string *out);
