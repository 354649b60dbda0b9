/* Tracks how much of a request has come, and how much a worker has been given. A call is ready for
 * a slot once its first message has come. A worker with half a message is not working but waiting,
 * and would never answer, which `on_cancel: hold` needs to know. */
#pragma once

#include "rpc/grpc/message.h"

/* Its owner sets every field but `sent` and `prefix`. */
struct send_progress {
    bool is_grpc;
    bool is_whole;  /* The request has ended. */
    bool has_reply; /* The worker has begun to reply. */
    size_t received, delivered;
    uint8_t prefix[GRPC_PREFIX_SIZE]; /* Of the first message. */
};

static inline void send_progress_note(struct send_progress *progress, struct slice data) {
    if (progress->received < GRPC_PREFIX_SIZE)
        memcpy(progress->prefix + progress->received, data.data,
               size_min(data.length, GRPC_PREFIX_SIZE - progress->received));
    progress->received += data.length;
}

/* Whether the first `length` bytes of the request include a gRPC message. */
static inline bool send_progress_covers_message(const struct send_progress *progress,
                                                size_t length) {
    return progress->is_grpc &&
           length >= (size_t)GRPC_PREFIX_SIZE + grpc_prefix_length(progress->prefix);
}

static inline bool send_progress_may_have_started_work(const struct send_progress *progress) {
    return send_progress_covers_message(progress, progress->delivered) || progress->has_reply ||
           (progress->is_whole && progress->delivered == progress->received);
}
