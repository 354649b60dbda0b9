/* Reads a fangate.v1.Call: an entry of a GatherRequest's `calls`, or its `defaults`. */
#pragma once

#include "generated/field_numbers.h"
#include "rpc/call/status.h"
#include "rpc/protobuf/wire.h"

enum body_form { BODY_NONE, BODY_PAYLOAD, BODY_JSON };

/* Parses one GatherRequest. Parsing runs on the reactor, so the number of fields is limited. */
struct gather_parser {
    size_t header_size;       /* The limit on one call's metadata. */
    size_t fields_left;       /* Counts fields at any depth, including unknown fields. */
    bool has_too_many_fields; /* Once this or `error` is set, nothing more is read. */
    const char *error;        /* Why the request is malformed, or NULL. */
};

/* Works as wire_next does, but in constant time. Records a failure in `parser`. */
MUST_USE bool gather_parser_next(struct gather_parser *parser, struct wire_reader *reader,
                                 struct wire_field *field);

/* The fields of one Call. Start with a zeroed struct. Its texts point into the message. */
struct gather_fields {
    struct text method, target, body;
    enum body_form form;
    bool has_timeout;
    int64_t seconds;
    int32_t nanos;
    struct headers metadata;
    size_t discarded_size; /* Bytes of metadata that were scanned, then trimmed or rejected. */
    struct status error;   /* The first error. It fails only this call. */
};

/* Reading a second message merges it into the first. */
void gather_fields_read(struct gather_fields *fields, struct text message,
                        struct gather_parser *parser);
/* Copies from `defaults` each field and metadata key that `fields` lacks. */
void gather_fields_apply_defaults(struct gather_fields *fields,
                                  const struct gather_fields *defaults);
void gather_fields_fini(struct gather_fields *fields);
