/* What became of a request on its way, for its witness: the things that a status does not say. The
 * request's copies, and the requests derived from it, all write to the same notes, on one loop. */
#pragma once

#include "rpc/headers.h"

struct notes {
    /* Of bodies, as the client sent them and as they were handed on towards it. */
    uint64_t request_bytes, reply_bytes;
    uint16_t http_status; /* Zero until there is a reply. */

    /* How long at least one of the request's calls has been waiting for a slot. So attempts in a
     * row add up, and the members of a fan-out, which wait side by side, do not. */
    int64_t queued_ns;
    uint32_t queued_calls;

    uint32_t retries, hedges;

    /* A fan-out's verdict. `total` is zero without one. */
    uint64_t succeeded, total;
    bool is_degraded;
};

static inline void notes_join_queue(struct notes *notes, int64_t now_ns) {
    if (notes->queued_calls++ == 0)
        notes->queued_ns -= now_ns;
}

static inline void notes_leave_queue(struct notes *notes, int64_t now_ns) {
    if (--notes->queued_calls == 0)
        notes->queued_ns += now_ns;
}

static inline void notes_see_head(struct notes *notes, const struct headers *head) {
    struct text digits = headers_find(head, TEXT(":status"));
    uint64_t http_status;
    if (text_to_number(digits, 999, &http_status))
        notes->http_status = (uint16_t)http_status;
}
