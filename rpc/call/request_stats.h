/* What became of a request on its way, for its witness: the things that a status does not say. The
 * request's copies, and the requests derived from it, all write to the same notes, on one loop. */
#pragma once

#include "rpc/call/headers.h"

struct request_stats {
    /* Of bodies, as the client sent them and as they were handed on towards it. */
    uint64_t request_bytes, reply_bytes;
    uint16_t http_status; /* Zero until there is a reply. */

    int64_t queued_ns;       /* Spent waiting for devices. */
    int64_t queued_until_ns; /* The end of the latest wait. */

    uint32_t retries, hedges;

    /* A fan-out's verdict. `total` is zero without one. */
    uint64_t succeeded, total;
    bool is_degraded;
};

/* No moment counts twice. So the waits of attempts in a row add up, and those of a fan-out's calls,
 * which wait side by side, do not. */
static inline void request_stats_add_wait(struct request_stats *stats, int64_t from_ns,
                                          int64_t until_ns) {
    if (from_ns < stats->queued_until_ns)
        from_ns = stats->queued_until_ns;
    if (until_ns <= from_ns)
        return;
    stats->queued_ns += until_ns - from_ns;
    stats->queued_until_ns = until_ns;
}

static inline void request_stats_note_head(struct request_stats *stats,
                                           const struct headers *head) {
    uint64_t http_status;
    if (headers_read_http_status(head, &http_status))
        stats->http_status = (uint16_t)http_status;
}
