#include "engine/slots/latency_history.h"

enum {
    SUCCESSES_IN_RUN = 16,
    MISSES_TO_SHED = 4,
    SHEDS_PER_MISS = 8,
    /* Misses are forgotten after this long without one, plus twice the quickest success. */
    MISS_MEMORY_S = 30,
};

void latency_history_note_success(struct latency_history *history, uint64_t kind,
                                  int64_t taken_ns) {
    struct latency_record *record = &history->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        *record = (struct latency_record){.kind = kind};
    if (record->successes == 0 || taken_ns < record->quickest_ns)
        record->quickest_ns = taken_ns;
    if (++record->successes == SUCCESSES_IN_RUN) {
        record->former_quickest_ns = record->quickest_ns;
        record->successes = 0;
    }
}

int64_t latency_history_quickest_ns(const struct latency_history *history, uint64_t kind) {
    const struct latency_record *record = &history->records[kind % TIMED_KINDS];
    if (record->kind != kind)
        return 0;
    return record->quickest_ns < record->former_quickest_ns ? record->quickest_ns
                                                            : record->former_quickest_ns;
}

void latency_history_note_miss(struct latency_history *history, uint64_t kind, int64_t taken_ns,
                               int64_t now_ns) {
    struct latency_record *record = &history->records[kind % TIMED_KINDS];
    int64_t quickest_ns = latency_history_quickest_ns(history, kind);
    if (taken_ns >= quickest_ns)
        return;
    if (now_ns > record->misses_expire_ns)
        record->misses = 0;
    if (record->misses++ == 0 || taken_ns > record->longest_miss_ns)
        record->longest_miss_ns = taken_ns;
    record->misses_expire_ns = now_ns + MISS_MEMORY_S * SECOND + 2 * quickest_ns;
    record->sheds_left = SHEDS_PER_MISS;
}

bool latency_history_shed(struct latency_history *history, uint64_t kind, int64_t remaining_ns,
                          int64_t now_ns) {
    struct latency_record *record = &history->records[kind % TIMED_KINDS];
    bool sheds = remaining_ns < latency_history_quickest_ns(history, kind) &&
                 record->misses >= MISSES_TO_SHED && now_ns <= record->misses_expire_ns &&
                 remaining_ns <= record->longest_miss_ns && record->sheds_left;
    record->sheds_left -= sheds;
    return sheds;
}
