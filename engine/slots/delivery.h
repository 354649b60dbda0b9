/* Tracks how much of a request has come, and how much a worker has been given. A call is ready for
 * a slot once its first message has come. A worker with half a message is not working but waiting,
 * and would never answer, which `on_cancel: hold` needs to know. */
#pragma once

#include "rpc/grpc/message.h"

/* Its owner sets every field but `sent` and `prefix`. */
struct delivery {
    bool is_grpc;
    bool is_whole;        /* The request has ended. */
    bool is_acknowledged; /* The worker has begun to reply. */
    size_t sent, delivered;
    uint8_t prefix[GRPC_PREFIX_SIZE]; /* Of the first message. */
};

static inline void delivery_note(struct delivery *delivery, struct slice data) {
    if (delivery->sent < GRPC_PREFIX_SIZE)
        memcpy(delivery->prefix + delivery->sent, data.data,
               size_min(data.length, GRPC_PREFIX_SIZE - delivery->sent));
    delivery->sent += data.length;
}

/* Whether the first `length` bytes of the request include a gRPC message. */
static inline bool delivery_covers_message(const struct delivery *delivery, size_t length) {
    return delivery->is_grpc &&
           length >= (size_t)GRPC_PREFIX_SIZE + grpc_prefix_length(delivery->prefix);
}

static inline bool delivery_may_have_started_work(const struct delivery *delivery) {
    return delivery_covers_message(delivery, delivery->delivered) || delivery->is_acknowledged ||
           (delivery->is_whole && delivery->delivered == delivery->sent);
}
