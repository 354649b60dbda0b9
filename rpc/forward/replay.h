/* Keeps a request's body so that another attempt can resend it. Each byte is credited once. */
#pragma once

#include "rpc/base/buffer.h"

/* A zeroed buffer is empty. */
struct replay_buffer {
    struct buffer bytes;
    bool is_discarded;
    size_t credited; /* Bytes credited to the sender, over all attempts. */
};

static inline void replay_discard(struct replay_buffer *replay) {
    replay->is_discarded = true;
    buffer_clear(&replay->bytes);
}

/* Adds `length` to an attempt's credit. Returns the part that the sender has not had yet. */
static inline size_t replay_credit(struct replay_buffer *replay, size_t *attempt_credited,
                                   size_t length) {
    *attempt_credited += length;
    size_t fresh = *attempt_credited - size_min(*attempt_credited, replay->credited);
    replay->credited += fresh;
    return fresh;
}
