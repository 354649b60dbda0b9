/* An upstream as all threads share it. It outlives reloads, while its roster of backends is
 * replaced by them, and by discovery. Any thread may use either. */
#pragma once

#include "rpc/upstream/backend.h"

/* Immutable once published. It is never empty. */
struct roster {
    atomic_size_t references;
    struct balance_settings balance;
    size_t count;
    struct seat {
        struct backend *backend; /* A reference. */
        size_t place;            /* The first seat whose calls queue at the same device. */
        bool is_repeat;          /* It is the same server as another seat. */
        bool may_be_repeat;      /* It shares an address with another, and may be another server. */
    } seats[];
};

/* With room for `capacity` seats, and none filled. Copies `balance`. NULL when memory runs out. */
struct roster *roster_new(const struct balance_settings *balance, size_t capacity);
bool roster_equals(const struct roster *a, const struct roster *b);
/* Accepts NULL. */
void roster_release(struct roster *roster);

struct cluster {
    atomic_size_t references;
    enum protocol protocol;
    /* When any thread last lost a connection to it, or its roster changed. */
    _Atomic int64_t disturbed_ns;
    atomic_size_t next_start; /* The seat at which the next loop's balancer begins. */
    struct {
        pthread_mutex_t lock;
        struct roster *roster;
    } shared; /* Private. */
    char name[];
};

/* It needs a roster before it is shared. NULL when memory runs out. */
struct cluster *cluster_new(const char *name, enum protocol protocol);
struct cluster *cluster_retain(struct cluster *cluster);
/* Accepts NULL. */
void cluster_release(struct cluster *cluster);

/* Takes `roster`. Each loop sees it at its fleet's next refresh. */
void cluster_publish(struct cluster *cluster, struct roster *roster);
/* A reference to the latest. */
struct roster *cluster_roster(struct cluster *cluster);
