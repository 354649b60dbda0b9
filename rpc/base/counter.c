#include "rpc/base/counter.h"

#define US INT64_C(1000)
#define MS INT64_C(1000000)

const int64_t histogram_bounds_ns[HISTOGRAM_BUCKETS] = {
    100 * US,  250 * US,   500 * US,   1 * MS,     2500 * US, 5 * MS,    10 * MS,
    25 * MS,   50 * MS,    100 * MS,   250 * MS,   500 * MS,  1000 * MS, 2500 * MS,
    5000 * MS, 10000 * MS, 30000 * MS, 60000 * MS, INT64_MAX};

void histogram_add(struct histogram *histogram, const struct histogram *from) {
    counter_add(&histogram->sum_us, counter_read(&from->sum_us));
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        counter_add(&histogram->buckets[i], counter_read(&from->buckets[i]));
}
