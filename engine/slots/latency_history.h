/* How quickly a device has lately done each kind of call, and which calls ran out of time there. A
 * zeroed one knows nothing. Its owner provides any lock. */
#pragma once

#include "rpc/loop/loop.h"

enum { TRACKED_METHODS = 8 };

struct latency_history {
    struct latency_record {
        uint64_t method;
        int64_t fastest_ns, previous_fastest_ns; /* In this run of successes, and the last. */
        size_t successes;

        /* Recent calls that ran out of time sooner than the quickest success. */
        size_t misses;
        int64_t longest_miss_ns, misses_expire_ns;
        size_t sheds_left; /* Until another call is tried. */
    } records[TRACKED_METHODS];
};

void latency_history_note_success(struct latency_history *history, uint64_t method,
                                  int64_t taken_ns);
/* A call ran for that long, and then its deadline passed. */
void latency_history_note_miss(struct latency_history *history, uint64_t method, int64_t taken_ns,
                               int64_t now_ns);

/* The quickest of the last 16 to 32 successes; or zero, until there have been 16. */
int64_t latency_history_fastest_ns(const struct latency_history *history, uint64_t method);

/* Whether to drop a call with that much time left, and counts it if so. Slow successes alone prove
 * nothing about the next call: calls with as much time must also keep running out of it. */
MUST_USE bool latency_history_shed(struct latency_history *history, uint64_t method,
                                   int64_t remaining_ns, int64_t now_ns);
