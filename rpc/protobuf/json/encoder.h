/* The state of one protobuf_from_json call. encode.c walks the structure of the JSON,
 * encode_scalar.c converts its leaves, and encode_parameters.c adds the parameters. A function that
 * returns false has set `error`. */
#pragma once

#include "rpc/protobuf/json/prefixes.h"
#include "rpc/protobuf/json/type_finder.h"

struct encoder {
    struct json_options options; /* With the defaults filled in. */
    struct lexer lexer;
    struct string *out;
    size_t start; /* The length of `out` before the call. */
    unsigned depth;
    bool has_skipped;     /* An Any of an unknown type was skipped. */
    bool is_in_parameter; /* An error would be in a parameter, and not in the JSON. */
    struct prefixes prefixes;
    struct type_finder type_finder;
    struct scratch seen;       /* For each open object, a byte of flags for each field. */
    struct scratch parameters; /* The nodes. */
    uint32_t next_node;        /* The node of the object that is about to be read, or zero. */
    struct json_error error;
};

/* `options.parameters` become a tree of numbered nodes, one for each field that they name. */
enum { PARAMETER_ROOT = 1 };
void parameters_init(struct encoder *encoder);
MUST_USE bool parameters_read(struct encoder *encoder, const struct proto_message *type);
/* For a field of the message at node `parent`: returns true if a parameter replaces its JSON. If
 * parameters set parts of it, sets `next_node`. */
MUST_USE bool parameters_override(struct encoder *encoder, uint32_t parent,
                                  const struct proto_field *field);
/* Writes the fields under a node that have not been written. */
MUST_USE bool parameters_write(struct encoder *encoder, uint32_t parent);

/* For `ignores_unknown`: notes a name that `type_name` lacks. Only the first messages with that
 * name then wait for newer descriptors, since some callers always send it. */
void encoder_note_ignored(struct encoder *encoder, struct text type_name, struct text name);
/* For `ignores_unknown`: consumes the next value if it is a name that the field's enum lacks, and
 * sets `*is_skipped`. */
MUST_USE bool skip_unknown_enum(struct encoder *encoder, const struct proto_field *field,
                                bool *is_skipped);

/* Each of these reads one JSON value. */

/* Writes one occurrence of a field, even if it is the default. */
MUST_USE bool encode_single(struct encoder *encoder, const struct proto_field *field);

/* Writes a non-message field. With `omits_default`, a zero or empty value is left out. */
MUST_USE bool encode_scalar(struct encoder *encoder, const struct proto_field *field,
                            bool omits_default);
/* Writes an element of a packed field, which has no tag. */
MUST_USE bool encode_packed(struct encoder *encoder, const struct proto_field *field);
MUST_USE bool encode_map_key(struct encoder *encoder, const struct proto_field *key);

/* These write the contents of a message. */
MUST_USE bool encode_time(struct encoder *encoder, enum proto_well_known kind);
MUST_USE bool encode_field_mask(struct encoder *encoder);
