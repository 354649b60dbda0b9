#include "gateway/keys/buckets.h"

#include "rpc/upstream/channel.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

enum { WAYS = 15, KEYED_SETS = 16384, LOCKS = 64 };

/* A bucket is stored as the time at which it will be full, as in the generic cell rate algorithm.
 */
struct set {
    struct bucket_rate rate; /* The rate that the times are for. */
    int64_t spare_full_ns;
    struct bucket {
        uint64_t key;
        int64_t full_ns;
    } ways[WAYS];
};

struct buckets {
    uint64_t seed; /* So that a caller cannot aim its values at another's set. */
    size_t set_count;
    pthread_mutex_t locks[LOCKS]; /* Set N is guarded by lock N % LOCKS. */
    struct set sets[];
};

struct buckets *buckets_new(bool is_keyed) {
    size_t count = is_keyed ? KEYED_SETS : 1;
    struct buckets *buckets = calloc(1, sizeof *buckets + count * sizeof(struct set));
    if (!buckets)
        return NULL;
    buckets->set_count = count;
    if (getrandom(&buckets->seed, sizeof buckets->seed, GRND_NONBLOCK) < 0)
        buckets->seed = (uint64_t)clock_now();
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&buckets->locks[i], NULL);
    return buckets;
}

void buckets_free(struct buckets *buckets) {
    for (size_t i = 0; buckets && i < LOCKS; i++)
        pthread_mutex_destroy(&buckets->locks[i]);
    free(buckets);
}

static void convert(int64_t *full_ns, int64_t old_interval_ns, struct bucket_rate rate,
                    int64_t now_ns) {
    if (*full_ns <= now_ns)
        return;
    double lacking = (double)(*full_ns - now_ns) / (double)old_interval_ns;
    if (lacking > (double)rate.burst)
        lacking = (double)rate.burst;
    *full_ns = now_ns + (int64_t)(lacking * (double)rate.interval_ns);
}

static void change_rate(struct set *set, struct bucket_rate rate, int64_t now_ns) {
    convert(&set->spare_full_ns, set->rate.interval_ns, rate, now_ns);
    for (size_t i = 0; i < WAYS; i++)
        convert(&set->ways[i].full_ns, set->rate.interval_ns, rate, now_ns);
    set->rate = rate;
}

/* A new bucket starts as the spare is, because its key may have been drawing on that. */
static int64_t *find_bucket(struct set *set, uint64_t key, int64_t now_ns) {
    struct bucket *vacant = NULL;
    for (struct bucket *bucket = set->ways; bucket < set->ways + WAYS; bucket++) {
        if (bucket->key == key && bucket->full_ns)
            return &bucket->full_ns;
        if (!vacant && bucket->full_ns <= now_ns)
            vacant = bucket;
    }
    if (!vacant)
        return &set->spare_full_ns;
    *vacant = (struct bucket){key, set->spare_full_ns};
    return &vacant->full_ns;
}

int64_t buckets_take(struct buckets *buckets, uint64_t key, struct bucket_rate rate,
                     int64_t now_ns) {
    size_t index = rendezvous_mix(key ^ buckets->seed) & (buckets->set_count - 1);
    struct set *set = &buckets->sets[index];
    int64_t capacity_ns = (int64_t)rate.burst * rate.interval_ns;
    pthread_mutex_lock(&buckets->locks[index % LOCKS]);
    if (set->rate.interval_ns != rate.interval_ns || set->rate.burst != rate.burst)
        change_rate(set, rate, now_ns);
    int64_t *full_ns = find_bucket(set, key, now_ns);
    int64_t next_full_ns = time_max(*full_ns, now_ns) + rate.interval_ns;
    int64_t wait_ns = time_max(next_full_ns - now_ns - capacity_ns, 0);
    if (!wait_ns)
        *full_ns = next_full_ns;
    pthread_mutex_unlock(&buckets->locks[index % LOCKS]);
    return wait_ns;
}
