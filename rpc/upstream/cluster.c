#include "rpc/upstream/cluster.h"

#include <stdlib.h>

struct roster *roster_new(const struct balance_settings *balance, size_t capacity) {
    struct text header = balance->hash_header;
    size_t size = sizeof(struct roster) + capacity * sizeof(struct seat);
    struct roster *roster = calloc(1, size + header.length);
    if (!roster)
        return NULL;
    roster->references = 1;
    roster->balance = *balance;
    if (header.data)
        roster->balance.hash_header.data =
            memcpy((char *)roster + size, header.data, header.length);
    return roster;
}

bool roster_equals(const struct roster *a, const struct roster *b) {
    return a->balance.kind == b->balance.kind &&
           text_equals(a->balance.hash_header, b->balance.hash_header) &&
           a->balance.ejection.failures == b->balance.ejection.failures &&
           a->balance.ejection.time_ns == b->balance.ejection.time_ns && a->count == b->count &&
           memcmp(a->seats, b->seats, a->count * sizeof(struct seat)) == 0;
}

void roster_release(struct roster *roster) {
    if (!roster || atomic_fetch_sub(&roster->references, 1) > 1)
        return;
    for (size_t i = 0; i < roster->count; i++)
        backend_release(roster->seats[i].backend);
    free(roster);
}

struct cluster *cluster_new(const char *name, enum protocol protocol) {
    size_t size = strlen(name) + 1;
    struct cluster *cluster = calloc(1, sizeof *cluster + size);
    if (!cluster)
        return NULL;
    cluster->references = 1;
    cluster->protocol = protocol;
    pthread_mutex_init(&cluster->shared.lock, NULL);
    memcpy(cluster->name, name, size);
    return cluster;
}

struct cluster *cluster_retain(struct cluster *cluster) {
    atomic_fetch_add(&cluster->references, 1);
    return cluster;
}

void cluster_release(struct cluster *cluster) {
    if (!cluster || atomic_fetch_sub(&cluster->references, 1) > 1)
        return;
    roster_release(cluster->shared.roster);
    pthread_mutex_destroy(&cluster->shared.lock);
    free(cluster);
}

void cluster_publish(struct cluster *cluster, struct roster *roster) {
    pthread_mutex_lock(&cluster->shared.lock);
    struct roster *previous = cluster->shared.roster;
    cluster->shared.roster = roster;
    pthread_mutex_unlock(&cluster->shared.lock);
    roster_release(previous);
}

struct roster *cluster_roster(struct cluster *cluster) {
    pthread_mutex_lock(&cluster->shared.lock);
    struct roster *roster = cluster->shared.roster;
    atomic_fetch_add(&roster->references, 1);
    pthread_mutex_unlock(&cluster->shared.lock);
    return roster;
}
