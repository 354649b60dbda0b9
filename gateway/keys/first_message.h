/* Collects a request's first message as it arrives, and reads fields from it. */
#pragma once

#include "rpc/call/framing.h"
#include "rpc/codecs/codec.h"
#include "rpc/fields/field_set.h"
#include "rpc/protobuf/json/splitter.h"

struct first_message {
    /* The bytes that were taken from the request, which are `prefix` and then `body`. */
    uint8_t prefix[GRPC_PREFIX_SIZE];
    size_t prefix_length;
    struct buffer body;
    bool is_complete; /* No more bytes are needed. */

    /* The rest is private. */
    struct message_layout layout;
    struct string parameters; /* A copy of the layout's, since a reader may outlive the request. */
    const struct proto_method *method;
    const struct proto_message *type;
    size_t message_size;
    enum { CODING_NONE, CODING_ZLIB, CODING_UNKNOWN } coding;
    enum { LABEL_FITS, LABEL_FORM, LABEL_DIFFERS } label; /* How the content type suits it. */
    bool lacks_type;       /* It is probably protobuf, and can only be tried as JSON. */
    bool is_first_of_many; /* The body is a stream of JSON values. */
    struct json_splitter splitter;
    bool has_begun; /* Something other than the white space between values has arrived. */
    const char *problem;
};

struct first_message_settings {
    struct message_layout layout;
    const struct proto_method *method; /* NULL if it is not known. It must outlive the message. */
    size_t message_size;
    bool is_converted; /* A codec makes it gRPC, so no backend sees the caller's own form. */
};

/* Borrows nothing from the request but its account. The message may be complete at once. */
void first_message_init(struct first_message *message, const struct request *request,
                        const struct first_message_settings *settings);
/* Drops the message, to collect the next of the same request. */
void first_message_reset(struct first_message *message);
void first_message_fini(struct first_message *message);

static inline bool first_message_is_empty(const struct first_message *message) {
    return !message->has_begun;
}

/* Whether the request's framing allows more messages. */
static inline bool first_message_is_of_stream(const struct first_message *message) {
    return message->layout.framing == FRAMING_PREFIX || message->is_first_of_many;
}

/* Consumes `data` up to the end of the message, or none of it if it shows that the message cannot
 * be read. Fails if the message is too large. */
MUST_USE struct status first_message_add(struct first_message *message, struct slice *data);

/* Roughly how many bytes first_message_read may have to look at. */
size_t first_message_cost(const struct first_message *message);

/* Call it once the message is complete or the request has ended. Any thread may, while no other
 * uses the message. Fails as field_set_read does, or if the message inflates to too much. */
MUST_USE struct status first_message_read(const struct first_message *message,
                                          struct field_set *fields, struct json_progress *progress);
