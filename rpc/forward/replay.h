/* Keeps a request's body, so that another attempt can send it again and the sender is credited only
 * once for each byte. */
#pragma once

#include "rpc/base/buffer.h"

/* A zeroed one is empty. */
struct replay_buffer {
    struct buffer bytes;
    bool is_given_up;
    size_t credited; /* To the sender. */
};

static inline void replay_give_up(struct replay_buffer *replay) {
    replay->is_given_up = true;
    buffer_clear(&replay->bytes);
}

/* Adds `length` to an attempt's credit, and returns how much of that is news to the sender. */
static inline size_t replay_credit(struct replay_buffer *replay, size_t *attempt_credited,
                                   size_t length) {
    *attempt_credited += length;
    size_t news = *attempt_credited - size_min(*attempt_credited, replay->credited);
    replay->credited += news;
    return news;
}
