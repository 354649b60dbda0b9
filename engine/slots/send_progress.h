/* Tracks how much of a request the gateway has received, and how much it has delivered to the
 * backend. A call is ready for a slot once its first message is received. `on_cancel: hold` must
 * not wait for a backend that has only part of a message, since that would never answer. */
#pragma once

#include "rpc/grpc/message.h"

/* The owner sets every field except `received` and `prefix`. */
struct send_progress {
    bool is_grpc;
    bool is_whole;  /* The request has ended. */
    bool has_reply; /* The backend has begun to reply. */
    size_t received, delivered;
    uint8_t prefix[GRPC_PREFIX_SIZE]; /* The first message's prefix. */
};

static inline void send_progress_note(struct send_progress *progress, struct slice data) {
    if (progress->received < GRPC_PREFIX_SIZE)
        memcpy(progress->prefix + progress->received, data.data,
               size_min(data.length, GRPC_PREFIX_SIZE - progress->received));
    progress->received += data.length;
}

/* True if the first `length` bytes of the request include a whole gRPC message. */
static inline bool send_progress_covers_message(const struct send_progress *progress,
                                                size_t length) {
    return progress->is_grpc &&
           length >= (size_t)GRPC_PREFIX_SIZE + grpc_prefix_length(progress->prefix);
}

static inline bool send_progress_may_have_started_work(const struct send_progress *progress) {
    return send_progress_covers_message(progress, progress->delivered) || progress->has_reply ||
           (progress->is_whole && progress->delivered == progress->received);
}
