/* How quickly a device has lately done each kind of call. A zeroed one knows nothing. */
#pragma once

#include "rpc/base/check.h"

#include <stdint.h>

enum { PACE_KINDS = 8, PACE_RUN = 16 };

struct pace {
    struct pace_record {
        uint64_t kind;
        int64_t quickest_ns, former_quickest_ns; /* In this run of successes, and the last. */
        size_t successes;
    } records[PACE_KINDS];
};

static inline void pace_note_success(struct pace *pace, uint64_t kind, int64_t taken_ns) {
    struct pace_record *record = &pace->records[kind % PACE_KINDS];
    if (record->kind != kind)
        *record = (struct pace_record){.kind = kind};
    if (record->successes == 0 || taken_ns < record->quickest_ns)
        record->quickest_ns = taken_ns;
    if (++record->successes == PACE_RUN) {
        record->former_quickest_ns = record->quickest_ns;
        record->successes = 0;
    }
}

/* The quickest of the last one to two runs; or zero, until there has been one. */
static inline int64_t pace_quickest_ns(const struct pace *pace, uint64_t kind) {
    const struct pace_record *record = &pace->records[kind % PACE_KINDS];
    if (record->kind != kind)
        return 0;
    return record->quickest_ns < record->former_quickest_ns ? record->quickest_ns
                                                            : record->former_quickest_ns;
}
