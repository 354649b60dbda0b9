/* Writes protobuf types as OpenAPI 3.0 schemas, by the JSON mapping. Messages and enums are written
 * as references, and collected for the document's components. Running out of memory marks the
 * output as broken. */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/base/name_table.h"
#include "rpc/protobuf/descriptor.h"

/* A zeroed struct is empty. The descriptors must outlive it. */
struct openapi_types {
    bool uses_proto_names; /* For the references that are written next. */

    /* The rest is private. */
    struct name_table by_key, by_name;
    struct component *first, *last;
    struct arena arena;
};

void openapi_types_fini(struct openapi_types *types);

void openapi_add_message(struct openapi_types *types, const struct proto_message *type,
                         struct string *out);
void openapi_add_field(struct openapi_types *types, const struct proto_field *field,
                       struct string *out);
/* Adds a member, with a comma before it, for every type that has been referred to. */
void openapi_add_components(struct openapi_types *types, struct string *out);

static inline struct text openapi_field_name(const struct openapi_types *types,
                                             const struct proto_field *field) {
    return types->uses_proto_names ? field->name : field->json_name;
}

/* Adds a comma, unless an array or an object has just begun. */
static inline void openapi_add_comma(struct string *out) {
    if (out->length && !strchr("[{", out->data[out->length - 1]))
        string_add(out, TEXT(","));
}
