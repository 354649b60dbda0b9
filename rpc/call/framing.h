/* Follows the boundaries of gRPC messages in a stream of bytes, without holding any of them. */
#pragma once

#include "rpc/base/buffer.h"

enum {
    GRPC_PREFIX_SIZE = 5,
    /* Well within every window, so holding this much uncredited cannot stall a stream. */
    GRPC_SMALL_MESSAGE_SIZE = (64 << 10) + GRPC_PREFIX_SIZE,
};

#define GRPC_REPLY_CUT_SHORT "the backend ended its reply in mid-message"

/* Returns the message length in a prefix. */
static inline uint32_t grpc_prefix_length(const uint8_t prefix[GRPC_PREFIX_SIZE]) {
    return (uint32_t)prefix[1] << 24 | (uint32_t)prefix[2] << 16 | (uint32_t)prefix[3] << 8 |
           prefix[4];
}

/* A zeroed struct is between messages. */
struct grpc_framing {
    uint32_t remaining;    /* Payload bytes still to come, once the prefix is complete. */
    uint8_t prefix_length; /* Prefix bytes received so far. */
};

static inline bool grpc_framing_is_in_message(const struct grpc_framing *framing) {
    return framing->prefix_length > 0;
}

/* Consumes `input` up to the end of one message. Returns whether that end was reached. */
static inline bool grpc_framing_next(struct grpc_framing *framing, struct slice *input) {
    if (framing->prefix_length == 0 && input->length >= GRPC_PREFIX_SIZE) {
        framing->remaining = grpc_prefix_length(slice_take(input, GRPC_PREFIX_SIZE).data);
        framing->prefix_length = GRPC_PREFIX_SIZE;
    }
    for (; framing->prefix_length < GRPC_PREFIX_SIZE; framing->prefix_length++) {
        if (input->length == 0)
            return false;
        /* The first byte, a flag, is shifted out by the four bytes of the length. */
        framing->remaining = framing->remaining << 8 | *slice_take(input, 1).data;
    }
    framing->remaining -= (uint32_t)slice_take(input, framing->remaining).length;
    if (framing->remaining == 0)
        framing->prefix_length = 0;
    return framing->remaining == 0;
}

/* Consumes all of `input`. Returns whether any message ended in it. */
static inline bool grpc_framing_scan(struct grpc_framing *framing, struct slice input) {
    bool has_ended = false;
    while (input.length)
        has_ended |= grpc_framing_next(framing, &input);
    return has_ended;
}

/* Consumes all of `data`. Returns how many bytes at its end belong to a small, incomplete message.
 * `held` is the sum of these results since that message began. */
static inline size_t grpc_framing_measure_partial(struct grpc_framing *framing, size_t held,
                                                  struct slice data) {
    size_t length = data.length;
    bool is_large = grpc_framing_is_in_message(framing) && !held;
    while (data.length && grpc_framing_next(framing, &data)) {
        is_large = false;
        held = 0;
        length = data.length;
    }
    is_large |= framing->prefix_length == GRPC_PREFIX_SIZE &&
                held + length + framing->remaining > GRPC_SMALL_MESSAGE_SIZE;
    return is_large ? 0 : length;
}
