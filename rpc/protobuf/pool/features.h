/* The features of protobuf's editions that change the wire format or JSON. Each element of a file
 * inherits them from the one around it. proto2 and proto3 are two sets of defaults.
 *
 * json_format is not among them: it only lets JSON names clash, which linking always allows. */
#pragma once

#include "rpc/base/text.h"

struct features {
    bool has_presence;   /* field_presence is not IMPLICIT. */
    bool is_enum_closed; /* enum_type */
    bool is_packed;      /* repeated_field_encoding */
    bool verifies_utf8;  /* utf8_validation */
    bool is_delimited;   /* message_encoding */
};

/* The number of `features` in each kind of options. */
enum features_field {
    FEATURES_OF_ONEOF = 1,
    FEATURES_OF_ENUM = 7,
    FEATURES_OF_MESSAGE = 12,
    FEATURES_OF_FIELD = 21,
    FEATURES_OF_FILE = 50,
};

/* From a FileDescriptorProto's `syntax`. */
struct features features_of_syntax(struct text syntax);

/* Those of an element with the serialized `options`, which may be absent. */
struct features features_inherit(struct features parent, struct text options,
                                 enum features_field number);
