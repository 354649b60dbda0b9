/* Checks that a stream's input is a well-formed HTTP message (RFC 9113 §8.1 to §8.3).
 *
 * nghttp2's own check works byte by byte, and costs a tenth of a call. A test compares the two.
 * Both let a value start or end with a space, as gRPC allows. Private to rpc/transport/http2/. */
#pragma once

#include "rpc/call/headers.h"

/* One direction of a stream. Zero it, and for a reply set `is_reply` and `is_to_head`. */
struct http2_message {
    uint64_t length_left; /* The bytes of content-length still to come, if `has_length`. */
    bool is_reply, is_to_head;
    bool has_head, has_length;
    bool has_plain_head; /* The head equals grpc_plain_head, and did not end the stream. */
};

/* Each function returns an error message, or NULL if the message is valid so far. */

/* Checks a head, an interim reply or trailers. Removes the content-length of a 204. */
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
