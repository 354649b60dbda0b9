#include "gateway/services/gather/json.h"

#include "rpc/grpc/stream.h"
#include "rpc/json/reply.h"

#include <stdlib.h>

/* The defaults' JSON as one type. It is converted once, however many calls use it. */
struct conversion {
    struct conversion *next;
    struct schema *schema; /* Keeps `type` alive. */
    const struct proto_message *type;
    struct status status;
    struct string wire;
};

static struct status request_from_value(struct gather_json *self, const struct proto_message *type,
                                        struct text value, struct string *wire) {
    struct json_options options = {.max_size = self->message_size, .numbers_were_doubles = true};
    struct string json = {0};
    struct status status = protobuf_to_json(self->value_type, value, options, &json);
    if (status.code == RPC_OK)
        status = protobuf_from_json(type, string_text(&json), options, wire);
    string_fini(&json);
    return status;
}

/* NULL when memory runs out. */
static struct conversion *convert_default(struct gather_json *self,
                                          const struct typed_context *context) {
    const struct proto_message *type = context->method->input;
    for (struct conversion *known = self->conversions; known; known = known->next)
        if (known->type == type)
            return known;
    struct conversion *conversion = malloc(sizeof *conversion);
    if (!conversion)
        return NULL;
    *conversion = (struct conversion){
        .next = self->conversions, .schema = schema_retain(context->schema), .type = type};
    conversion->status = request_from_value(self, type, self->default_body, &conversion->wire);
    return self->conversions = conversion;
}

struct status gather_json_send(struct gather_json *self, const struct typed_context *context,
                               struct text value) {
    self->converted += value.length;
    if (self->converted > self->message_size)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "the calls' JSON adds up to over %zu bytes (limits.message_size)",
                          self->message_size);
    if (value.data != self->default_body.data) {
        struct string wire = {0};
        struct status status = request_from_value(self, context->method->input, value, &wire);
        if (status.code == RPC_OK)
            grpc_send_message(context->call, slice_of(string_text(&wire)));
        string_fini(&wire);
        return status;
    }
    const struct conversion *shared = convert_default(self, context);
    if (!shared)
        return status_cannot_hold();
    if (shared->status.code != RPC_OK)
        return status_copy(&shared->status);
    grpc_send_message(context->call, slice_of(string_text(&shared->wire)));
    return (struct status){0};
}

struct status gather_json_from_reply(const struct gather_json *self,
                                     const struct proto_method *method, struct buffer *reply) {
    struct string json = {0}, value = {0};
    struct slice wire;
    struct status status = buffer_flatten(reply, &wire) ? json_from_reply(method, slice_text(wire),
                                                                          self->message_size, &json)
                                                        : status_cannot_hold();
    if (status.code == RPC_OK)
        status = protobuf_from_json(self->value_type, string_text(&json),
                                    (struct json_options){.max_size = self->message_size}, &value);
    buffer_clear(reply);
    if (status.code == RPC_OK && !buffer_add(reply, slice_of(string_text(&value))))
        status = status_cannot_hold();
    string_fini(&json);
    string_fini(&value);
    return status;
}

void gather_json_fini(struct gather_json *self) {
    for (struct conversion *conversion; (conversion = self->conversions);) {
        self->conversions = conversion->next;
        schema_release(conversion->schema);
        status_fini(&conversion->status);
        string_fini(&conversion->wire);
        free(conversion);
    }
}
