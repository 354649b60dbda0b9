/* Fills in the defaults of json_options, for both directions of conversion. */
#pragma once

#include "rpc/protobuf/json.h"

static inline struct json_options json_options_with_defaults(struct json_options options,
                                                             const struct proto_message *type) {
    if (options.max_size == 0 || options.max_size > WIRE_MAX_SIZE)
        options.max_size = WIRE_MAX_SIZE;
    if (!options.any_types)
        options.any_types = type->file->pool;
    return options;
}
