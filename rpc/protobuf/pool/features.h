/* The features of protobuf editions that affect the wire format or JSON. Each element of a file
 * inherits them from its parent. proto2 and proto3 are two sets of defaults.
 *
 * json_format is omitted, because it only allows JSON names to conflict, as linking always does. */
#pragma once

#include "rpc/base/text.h"

struct features {
    bool has_presence;   /* field_presence is not IMPLICIT. */
    bool is_enum_closed; /* enum_type */
    bool is_packed;      /* repeated_field_encoding */
    bool verifies_utf8;  /* utf8_validation */
    bool is_delimited;   /* message_encoding */
};

/* The field number of `features` in each options message. */
enum features_field {
    FEATURES_OF_ONEOF = 1,
    FEATURES_OF_ENUM = 7,
    FEATURES_OF_MESSAGE = 12,
    FEATURES_OF_FIELD = 21,
    FEATURES_OF_FILE = 50,
};

/* Returns the defaults for a FileDescriptorProto's `syntax`. */
struct features features_of_syntax(struct text syntax);

/* Returns `parent` with the overrides in an element's serialized `options`, which may be absent. */
struct features features_inherit(struct features parent, struct text options,
                                 enum features_field number);
