/* Reads a fangate.v1.Call: an entry of a GatherRequest's `calls`, or its `defaults`. */
#pragma once

#include "generated/field_numbers.h"
#include "rpc/call/status.h"
#include "rpc/protobuf/wire.h"

enum body_form { BODY_NONE, BODY_PAYLOAD, BODY_JSON };

/* The reading of one GatherRequest, which runs on the reactor and so has a bound on its work. */
struct gather_parser {
    size_t header_size;       /* Bounds one call's metadata. */
    size_t fields_left;       /* At any depth, unknown ones included. */
    bool has_too_many_fields; /* Once this or `malformation` is set, nothing more is read. */
    const char *malformation; /* Or NULL. */
};

/* As wire_next, in constant time. A failure is noted in `parser`. */
MUST_USE bool gather_parser_next(struct gather_parser *parser, struct wire_reader *reader,
                                 struct wire_field *field);

/* Zero it to begin. Its texts point into the message. */
struct gather_fields {
    struct text method, target, body;
    enum body_form form;
    bool has_timeout;
    int64_t seconds;
    int32_t nanos;
    struct headers metadata;
    size_t discarded_size; /* Of metadata that was examined, and then trimmed or refused. */
    struct status fault;   /* The first. It concerns only this call. */
};

/* A second message is merged into the first. */
void gather_fields_read(struct gather_fields *fields, struct text message,
                        struct gather_parser *parser);
/* Gives it whatever it lacks and `defaults` has. */
void gather_fields_fill_in(struct gather_fields *fields, const struct gather_fields *defaults);
void gather_fields_fini(struct gather_fields *fields);
