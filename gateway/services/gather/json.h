/* Gather's calls and results as JSON, which travels in google.protobuf.Value. */
#pragma once

#include "gateway/typed_call.h"

/* Set the first three fields, and zero the rest. */
struct gather_json {
    const struct proto_message *value_type;
    size_t message_size;
    struct text default_body;

    size_t converted; /* Bytes so far, since the defaults can multiply a small request. */
    struct conversion *conversions;
};

void gather_json_fini(struct gather_json *self);

/* Sends a Value to `context->call`, as its method's request. */
MUST_USE struct status gather_json_send(struct gather_json *self,
                                        const struct typed_context *context, struct text value);

/* Replaces a method's reply with the Value of its JSON. */
MUST_USE struct status gather_json_from_reply(const struct gather_json *self,
                                              const struct proto_method *method,
                                              struct buffer *reply);
