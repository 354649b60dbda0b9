/* Checks that a transfer which holds device memory keeps up a minimum rate. Unlike the rate in
 * rpc/call/usage.h, this rate grows with the memory held, and counts the time between messages. */
#pragma once

#include "rpc/loop/loop.h"

/* How far a transfer may fall behind. A download gets longer, since sockets drain in bursts. */
enum { UPLOAD_GRACE_MS = 1000, DOWNLOAD_GRACE_MS = 2000 };
/* How far a transfer may get ahead, since steady clients move bytes in bursts. */
enum { MAX_ADVANCE_MS = 3000 };

struct progress {
    uint64_t bytes;
    int64_t time_ns; /* When those bytes were due at the minimum rate. */
};

/* Call this at the start, and whenever the gateway itself delays the transfer. */
static inline void progress_reset(struct progress *progress, uint64_t bytes, int64_t now_ns) {
    *progress = (struct progress){bytes, now_ns};
}

/* `bytes` is the total moved so far. Returns how far the transfer is behind, in milliseconds. */
static inline int64_t progress_update(struct progress *progress, uint64_t bytes, size_t held,
                                      int64_t now_ns) {
    enum { MIN_RATE = 4 << 10, MAX_RATE = 1 << 20, SECONDS_FOR_ALL = 60 };
    size_t rate = size_min(size_max(held / SECONDS_FOR_ALL, MIN_RATE), MAX_RATE);
    size_t moved = size_min(bytes - size_min(bytes, progress->bytes), UINT32_MAX);
    int64_t time_ns = progress->time_ns + (int64_t)(moved * SECOND / rate);
    int64_t latest_ns = now_ns + MAX_ADVANCE_MS * MILLISECOND;
    progress_reset(progress, bytes, time_ns < latest_ns ? time_ns : latest_ns);
    return (now_ns - progress->time_ns) / MILLISECOND;
}
