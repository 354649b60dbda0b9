/* An upstream as all threads share it. It outlives reloads, while its roster of backends is
 * replaced by them, and by discovery. Any thread may use either. */
#pragma once

#include "rpc/upstream/endpoint.h"

/* Immutable once published. It is never empty. */
struct endpoint_set {
    atomic_size_t references;
    struct balance_settings balance;
    size_t count;
    struct endpoint_entry {
        struct endpoint *endpoint; /* A reference. */
        size_t device_index;       /* The first seat whose calls queue at the same device. */
        bool is_repeat;            /* It is the same server as another seat. */
        bool may_be_repeat; /* It shares an address with another, and may be another server. */
    } entries[];
};

/* With room for `capacity` seats, and none filled. Copies `balance`. NULL when memory runs out. */
struct endpoint_set *endpoint_set_new(const struct balance_settings *balance, size_t capacity);
bool endpoint_set_equals(const struct endpoint_set *a, const struct endpoint_set *b);
/* Accepts NULL. */
void endpoint_set_release(struct endpoint_set *set);

struct upstream {
    atomic_size_t references;
    enum protocol protocol;
    /* When any thread last lost a connection to it, or its roster changed. */
    _Atomic int64_t disturbed_ns;
    atomic_size_t next_start; /* The seat at which the next loop's balancer begins. */
    struct {
        pthread_mutex_t lock;
        struct endpoint_set *endpoint_set;
    } shared; /* Private. */
    char name[];
};

/* It needs a roster before it is shared. NULL when memory runs out. */
struct upstream *upstream_new(const char *name, enum protocol protocol);
struct upstream *upstream_retain(struct upstream *upstream);
/* Accepts NULL. */
void upstream_release(struct upstream *upstream);

/* Takes `roster`. Each loop sees it at its fleet's next refresh. */
void upstream_publish(struct upstream *upstream, struct endpoint_set *set);
/* A reference to the latest. */
struct endpoint_set *upstream_endpoint_set(struct upstream *upstream);
