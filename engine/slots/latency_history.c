#include "engine/slots/latency_history.h"

enum {
    SUCCESSES_PER_WINDOW = 16,
    MISSES_TO_SHED = 4,
    SHEDS_PER_MISS = 8,
    /* Misses expire after this long without a new one, plus twice the fastest success. */
    MISS_MEMORY_S = 30,
};

void latency_history_note_success(struct latency_history *history, uint64_t method,
                                  int64_t taken_ns) {
    struct latency_record *record = &history->records[method % TRACKED_METHODS];
    if (record->method != method)
        *record = (struct latency_record){.method = method};
    if (record->successes == 0 || taken_ns < record->fastest_ns)
        record->fastest_ns = taken_ns;
    if (++record->successes == SUCCESSES_PER_WINDOW) {
        record->previous_fastest_ns = record->fastest_ns;
        record->successes = 0;
    }
}

int64_t latency_history_fastest_ns(const struct latency_history *history, uint64_t method) {
    const struct latency_record *record = &history->records[method % TRACKED_METHODS];
    if (record->method != method)
        return 0;
    return record->fastest_ns < record->previous_fastest_ns ? record->fastest_ns
                                                            : record->previous_fastest_ns;
}

void latency_history_note_miss(struct latency_history *history, uint64_t method, int64_t taken_ns,
                               int64_t now_ns) {
    struct latency_record *record = &history->records[method % TRACKED_METHODS];
    int64_t fastest_ns = latency_history_fastest_ns(history, method);
    if (taken_ns >= fastest_ns)
        return;
    if (now_ns > record->misses_expire_ns)
        record->misses = 0;
    if (record->misses++ == 0 || taken_ns > record->longest_miss_ns)
        record->longest_miss_ns = taken_ns;
    record->misses_expire_ns = now_ns + MISS_MEMORY_S * SECOND + 2 * fastest_ns;
    record->sheds_left = SHEDS_PER_MISS;
}

bool latency_history_shed(struct latency_history *history, uint64_t method, int64_t remaining_ns,
                          int64_t now_ns) {
    struct latency_record *record = &history->records[method % TRACKED_METHODS];
    bool sheds = remaining_ns < latency_history_fastest_ns(history, method) &&
                 record->misses >= MISSES_TO_SHED && now_ns <= record->misses_expire_ns &&
                 remaining_ns <= record->longest_miss_ns && record->sheds_left;
    record->sheds_left -= sheds;
    return sheds;
}
