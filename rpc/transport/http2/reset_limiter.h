/* Keeps the RST_STREAM frames of one connection to a backend under the limits beyond which servers
 * close it, with all its other calls:
 *
 *     hyper     20 streams that were reset before it had accepted them
 *     Kestrel   100 that were reset while their handlers still run, beside its 100 open ones
 *     Netty     200 in 30 s
 *     nghttp2   1,000, then 33 a second. Node and Apache use it.
 *     Go        1,000 that wait for a handler
 *
 * The first few resets go at once. Later ones wait a moment, in which many streams end by
 * themselves, and then for the backend to acknowledge an empty SETTINGS, which shows that it has
 * read their heads. Calls are placed so that few are beyond the limit. Those wait a second longer
 * and then go too, since a backend must not work on for a caller that has left. Private to
 * rpc/http2/. */
#pragma once

#include "rpc/transport/http2/session.h"

struct reset_limiter {
    uint32_t limit;
    uint32_t sent; /* Since the latest pause that outlasted every server's memory. */

    /* The rest is private. */
    struct http2_session *session;
    int64_t sent_ns;
    struct timer timer;
    int32_t *ids; /* Of the streams whose resets wait, oldest first. */
    size_t count, capacity;
    size_t announced; /* How many of them the latest SETTINGS followed. */
};

void reset_limiter_init(struct reset_limiter *limiter, struct http2_session *session,
                        uint32_t limit);
void reset_limiter_fini(struct reset_limiter *limiter);

/* Resets the stream with CANCEL, now or later. The caller must detach it at once. One that
 * `is_urgent` waits only if the limit is reached. */
void reset_limiter_cancel(struct reset_limiter *limiter, struct http2_stream *stream,
                          bool is_urgent);

void reset_limiter_note_settings_ack(struct reset_limiter *limiter);

/* How many more resets can be sent without waiting for the count to lapse. */
uint32_t reset_limiter_headroom(struct reset_limiter *limiter);
