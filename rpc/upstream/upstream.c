#include "rpc/upstream/upstream.h"

#include <stdlib.h>

struct endpoint_set *endpoint_set_new(const struct balance_settings *balance, size_t capacity) {
    size_t size = sizeof(struct endpoint_set) + capacity * sizeof(struct endpoint_entry);
    struct endpoint_set *set = calloc(1, size);
    if (!set)
        return NULL;
    set->references = 1;
    set->balance = *balance;
    return set;
}

bool endpoint_set_equals(const struct endpoint_set *a, const struct endpoint_set *b) {
    return a->balance.kind == b->balance.kind && a->balance.spill_ns == b->balance.spill_ns &&
           a->balance.ejection.failures == b->balance.ejection.failures &&
           a->balance.ejection.time_ns == b->balance.ejection.time_ns && a->count == b->count &&
           memcmp(a->entries, b->entries, a->count * sizeof(struct endpoint_entry)) == 0;
}

void endpoint_set_release(struct endpoint_set *set) {
    if (!set || atomic_fetch_sub(&set->references, 1) > 1)
        return;
    for (size_t i = 0; i < set->count; i++)
        endpoint_release(set->entries[i].endpoint);
    free(set);
}

struct upstream *upstream_new(const char *name, enum protocol protocol) {
    size_t size = strlen(name) + 1;
    struct upstream *upstream = calloc(1, sizeof *upstream + size);
    if (!upstream)
        return NULL;
    upstream->references = 1;
    upstream->protocol = protocol;
    pthread_mutex_init(&upstream->shared.lock, NULL);
    memcpy(upstream->name, name, size);
    return upstream;
}

struct upstream *upstream_retain(struct upstream *upstream) {
    atomic_fetch_add(&upstream->references, 1);
    return upstream;
}

void upstream_release(struct upstream *upstream) {
    if (!upstream || atomic_fetch_sub(&upstream->references, 1) > 1)
        return;
    endpoint_set_release(upstream->shared.endpoint_set);
    pthread_mutex_destroy(&upstream->shared.lock);
    free(upstream);
}

void upstream_publish(struct upstream *upstream, struct endpoint_set *set) {
    pthread_mutex_lock(&upstream->shared.lock);
    struct endpoint_set *previous = upstream->shared.endpoint_set;
    upstream->shared.endpoint_set = set;
    pthread_mutex_unlock(&upstream->shared.lock);
    endpoint_set_release(previous);
}

struct endpoint_set *upstream_endpoint_set(struct upstream *upstream) {
    pthread_mutex_lock(&upstream->shared.lock);
    struct endpoint_set *set = upstream->shared.endpoint_set;
    atomic_fetch_add(&set->references, 1);
    pthread_mutex_unlock(&upstream->shared.lock);
    return set;
}
