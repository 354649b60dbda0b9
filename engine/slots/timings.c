#include "engine/slots/timings.h"

enum {
    SUCCESSES_IN_RUN = 16,
    MISSES_TO_SHED = 4,
    SHEDS_PER_MISS = 8,
    /* Misses are forgotten after this long without one, plus twice the quickest success. */
    MISS_MEMORY_S = 30,
};

void timings_note_success(struct timings *timings, uint64_t kind, int64_t taken_ns) {
    struct timing *record = &timings->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        *record = (struct timing){.kind = kind};
    if (record->successes == 0 || taken_ns < record->quickest_ns)
        record->quickest_ns = taken_ns;
    if (++record->successes == SUCCESSES_IN_RUN) {
        record->former_quickest_ns = record->quickest_ns;
        record->successes = 0;
    }
}

int64_t timings_quickest_ns(const struct timings *timings, uint64_t kind) {
    const struct timing *record = &timings->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        return 0;
    return record->quickest_ns < record->former_quickest_ns ? record->quickest_ns
                                                            : record->former_quickest_ns;
}

void timings_note_miss(struct timings *timings, uint64_t kind, int64_t taken_ns, int64_t now_ns) {
    struct timing *record = &timings->records[kind % TIMED_KINDS];
    int64_t quickest_ns = timings_quickest_ns(timings, kind);
    if (taken_ns >= quickest_ns)
        return;
    if (now_ns > record->misses_expire_ns)
        record->misses = 0;
    if (record->misses++ == 0 || taken_ns > record->longest_miss_ns)
        record->longest_miss_ns = taken_ns;
    record->misses_expire_ns = now_ns + MISS_MEMORY_S * SECOND + 2 * quickest_ns;
    record->sheds_left = SHEDS_PER_MISS;
}

bool timings_shed(struct timings *timings, uint64_t kind, int64_t remaining_ns, int64_t now_ns) {
    struct timing *record = &timings->records[kind % TIMED_KINDS];
    bool sheds = remaining_ns < timings_quickest_ns(timings, kind) &&
                 record->misses >= MISSES_TO_SHED && now_ns <= record->misses_expire_ns &&
                 remaining_ns <= record->longest_miss_ns && record->sheds_left;
    record->sheds_left -= sheds;
    return sheds;
}
