/* For each method, the fastest recent call on one device and the recent deadline misses. A zeroed
 * history is empty. The owner provides any lock. */
#pragma once

#include "rpc/loop/loop.h"

enum { TRACKED_METHODS = 8 };

struct latency_history {
    struct latency_record {
        uint64_t method;
        int64_t fastest_ns, previous_fastest_ns; /* In this window of successes, and the last. */
        size_t successes;

        /* Recent calls whose deadline passed in less time than the fastest success took. */
        size_t misses;
        int64_t longest_miss_ns, misses_expire_ns;
        size_t sheds_left; /* How many calls to drop before one is tried again. */
    } records[TRACKED_METHODS];
};

void latency_history_note_success(struct latency_history *history, uint64_t method,
                                  int64_t taken_ns);
/* Records that a call's deadline passed after it had run for `taken_ns`. */
void latency_history_note_miss(struct latency_history *history, uint64_t method, int64_t taken_ns,
                               int64_t now_ns);

/* Returns the fastest of the last 16 to 32 successes, or zero until there have been 16. */
int64_t latency_history_fastest_ns(const struct latency_history *history, uint64_t method);

/* Returns true, and counts the drop, if a call with `remaining_ns` left should be dropped. Slow
 * successes are not enough: calls with as much time must also keep missing their deadlines. */
MUST_USE bool latency_history_shed(struct latency_history *history, uint64_t method,
                                   int64_t remaining_ns, int64_t now_ns);
