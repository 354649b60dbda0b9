/* Judges whether a stream's input is a well-formed HTTP message (RFC 9113 §8.1 to §8.3).
 *
 * nghttp2 can do this, but byte by byte as it decodes each field, which is a tenth of a call's
 * cost. A test holds the two to the same verdicts. Both let a value start or end with a space, as
 * gRPC allows. Private to rpc/http2/. */
#pragma once

#include "rpc/call/headers.h"

/* One direction of a stream. Zero it, and for a reply set `is_reply` and `is_to_head`. */
struct http2_message {
    uint64_t length_left; /* Of its content-length, if it `has_length`. */
    bool is_reply, is_to_head;
    bool has_head, has_length;
    bool has_plain_head; /* It equals grpc_plain_head, and more is to come. */
};

/* Each returns NULL, or what is wrong. */

/* A head, an interim reply or trailers. It may remove a field that is to be ignored. */
const char *http2_message_take_block(struct http2_message *message, struct headers *block,
                                     bool is_last);

static inline const char *http2_message_take_data(struct http2_message *message, size_t length) {
    if (!message->has_head)
        return "data came before the headers";
    if (message->has_length && length > message->length_left)
        return "the body is longer than its content-length";
    message->length_left -= length;
    return NULL;
}

static inline const char *http2_message_end(const struct http2_message *message) {
    if (!message->has_head)
        return "it ended before its headers";
    return message->has_length && message->length_left
               ? "the body is shorter than its content-length"
               : NULL;
}
