/* Counters and histograms with one writer at a time and any number of readers. With one writer, an
 * addition is a plain load and store, not a locked instruction. Initialise them to zero. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

struct counter {
    _Atomic uint64_t value;
};

static inline uint64_t counter_read(const struct counter *counter) {
    return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, uint64_t amount) {
    atomic_store_explicit(&counter->value, counter_read(counter) + amount, memory_order_relaxed);
}

enum { HISTOGRAM_BUCKETS = 19 };

/* The inclusive upper bound of each bucket. The last bucket is unbounded. */
extern const int64_t histogram_bounds_ns[HISTOGRAM_BUCKETS];

/* A histogram of durations. */
struct histogram {
    struct counter sum_us; /* Nanoseconds would overflow in days, with many long streams. */
    struct counter buckets[HISTOGRAM_BUCKETS];
};

static inline void histogram_record(struct histogram *histogram, int64_t duration_ns) {
    size_t bucket = 0;
    while (duration_ns > histogram_bounds_ns[bucket])
        bucket++;
    counter_add(&histogram->buckets[bucket], 1);
    counter_add(&histogram->sum_us, ((uint64_t)duration_ns + 500) / 1000);
}

void histogram_add(struct histogram *histogram, const struct histogram *from);
