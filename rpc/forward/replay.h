/* Keeps a request's body, so that another attempt can send it again and the sender is credited only
 * once for each byte. */
#pragma once

#include "rpc/base/buffer.h"

/* A zeroed one is empty. */
struct replay_buffer {
    struct buffer bytes;
    bool is_discarded;
    size_t credited; /* To the sender. */
};

static inline void replay_discard(struct replay_buffer *replay) {
    replay->is_discarded = true;
    buffer_clear(&replay->bytes);
}

/* Adds `length` to an attempt's credit, and returns how much of that is news to the sender. */
static inline size_t replay_credit(struct replay_buffer *replay, size_t *attempt_credited,
                                   size_t length) {
    *attempt_credited += length;
    size_t fresh = *attempt_credited - size_min(*attempt_credited, replay->credited);
    replay->credited += fresh;
    return fresh;
}
