/* Facts about a request that logs and metrics need, and that its status does not carry. The
 * request's copies and derived requests all write to the same stats, on one loop. */
#pragma once

#include "rpc/call/headers.h"
#include "rpc/loop/loop.h"

struct request_stats {
    /* Body bytes received from the client, and queued for the client. */
    uint64_t request_bytes, reply_bytes;
    uint16_t http_status; /* Zero until there is a reply. */
    bool met_full_queue;  /* Some attempt was refused a place in a device's queue. */
    bool met_rate_limit;  /* A `rate_limit` refused some call, and has counted that. */
    struct span *span;    /* The server span of a sampled request, otherwise NULL. */

    int64_t queued_ns;       /* Time spent waiting for device slots. */
    int64_t queued_until_ns; /* The end of the latest wait. */

    uint32_t retries, hedges;

    /* A fan-out's coverage. `total` is zero if there was no fan-out. */
    uint64_t succeeded, total;
    bool is_degraded;
    /* A fan-out's last endpoint to finish, and its failed ones, one on each line. Either may be
     * NULL. The request owns both. */
    char *slowest, *failed;

    char *client_name; /* From the client's certificate, or NULL. The observer frees it. */
};

/* Adds a wait. Overlapping time counts once, so consecutive attempts add up and a fan-out's
 * parallel calls do not. */
static inline void request_stats_add_wait(struct request_stats *stats, int64_t from_ns,
                                          int64_t until_ns) {
    from_ns = time_max(from_ns, stats->queued_until_ns);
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
