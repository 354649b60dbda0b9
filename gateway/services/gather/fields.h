/* Reads a fangate.v1.Call: an entry of a GatherRequest's `calls`, or its `defaults`. */
#pragma once

#include "rpc/status.h"

enum body_form { BODY_NONE, BODY_PAYLOAD, BODY_JSON };

/* Zero it to begin. Its texts point into the message. */
struct gather_fields {
    struct text method, target, body;
    enum body_form form;
    bool has_timeout;
    int64_t seconds;
    int32_t nanos;
    struct headers metadata;
    struct status fault;      /* The first. It concerns only this call. */
    const char *malformation; /* Or NULL. It concerns the whole request. */
};

/* A second message is merged into the first. `header_size` bounds the metadata. */
void gather_fields_read(struct gather_fields *fields, struct text message, size_t header_size);
/* Gives it whatever it lacks and `defaults` has. */
void gather_fields_fill_in(struct gather_fields *fields, const struct gather_fields *defaults);
void gather_fields_fini(struct gather_fields *fields);
