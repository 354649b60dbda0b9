#include "rpc/upstream/endpoint_stats.h"

#include <pthread.h>
#include <stdlib.h>

struct endpoint_stats {
    atomic_size_t references;
    struct {
        pthread_mutex_t lock;
        struct list recorders;
        struct endpoint_counters detached;
    } shared; /* Guarded by `lock`. */
};

struct endpoint_stats *endpoint_stats_new(void) {
    struct endpoint_stats *stats = calloc(1, sizeof *stats);
    if (!stats)
        return NULL;
    stats->references = 1;
    pthread_mutex_init(&stats->shared.lock, NULL);
    return stats;
}

struct endpoint_stats *endpoint_stats_retain(struct endpoint_stats *stats) {
    atomic_fetch_add(&stats->references, 1);
    return stats;
}

void endpoint_stats_release(struct endpoint_stats *stats) {
    if (!stats || atomic_fetch_sub(&stats->references, 1) > 1)
        return;
    pthread_mutex_destroy(&stats->shared.lock);
    free(stats);
}

static void add_counters(struct endpoint_counters *sum, const struct endpoint_counters *from) {
    histogram_add(&sum->duration, &from->duration);
    for (size_t code = 0; code < RPC_CODE_COUNT; code++)
        counter_add(&sum->codes[code], counter_read(&from->codes[code]));
}

void endpoint_stats_attach(struct endpoint_stats *stats, struct endpoint_recorder *recorder) {
    pthread_mutex_lock(&stats->shared.lock);
    list_append(&stats->shared.recorders, &recorder->link);
    pthread_mutex_unlock(&stats->shared.lock);
}

void endpoint_stats_detach(struct endpoint_stats *stats, struct endpoint_recorder *recorder) {
    pthread_mutex_lock(&stats->shared.lock);
    link_remove(&recorder->link);
    add_counters(&stats->shared.detached, &recorder->counters);
    pthread_mutex_unlock(&stats->shared.lock);
}

void endpoint_stats_read(struct endpoint_stats *stats, struct endpoint_counters *sum) {
    pthread_mutex_lock(&stats->shared.lock);
    add_counters(sum, &stats->shared.detached);
    LIST_EACH (link, &stats->shared.recorders)
        add_counters(sum, &CONTAINER_OF(link, struct endpoint_recorder, link)->counters);
    pthread_mutex_unlock(&stats->shared.lock);
}
