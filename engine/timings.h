/* How quickly a device has lately done each kind of call. A zeroed one knows nothing. */
#pragma once

#include "rpc/base/check.h"

#include <stdint.h>

enum { TIMED_KINDS = 8, TIMED_RUN = 16 };

struct timings {
    struct timing {
        uint64_t kind;
        int64_t quickest_ns, former_quickest_ns; /* In this run of successes, and the last. */
        size_t successes;
    } records[TIMED_KINDS];
};

static inline void timings_note_success(struct timings *timings, uint64_t kind, int64_t taken_ns) {
    struct timing *record = &timings->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        *record = (struct timing){.kind = kind};
    if (record->successes == 0 || taken_ns < record->quickest_ns)
        record->quickest_ns = taken_ns;
    if (++record->successes == TIMED_RUN) {
        record->former_quickest_ns = record->quickest_ns;
        record->successes = 0;
    }
}

/* The quickest of the last one to two runs; or zero, until there has been one. */
static inline int64_t timings_quickest_ns(const struct timings *timings, uint64_t kind) {
    const struct timing *record = &timings->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        return 0;
    return record->quickest_ns < record->former_quickest_ns ? record->quickest_ns
                                                            : record->former_quickest_ns;
}
