/* An upstream and its endpoint set. Any thread may use either. The upstream survives reloads, and a
 * reload or discovery replaces its set. */
#pragma once

#include "rpc/upstream/endpoint.h"

/* A set is immutable once published, and never empty. The replicas of a shard are adjacent. */
struct endpoint_set {
    atomic_size_t references;
    struct balance_settings balance;
    size_t count;
    struct endpoint_entry {
        struct endpoint *endpoint; /* A reference. */
        size_t device_index;       /* The first entry whose calls queue at the same device. */
        size_t shard_device_index; /* The same within the shard, counted from its first entry. */
        bool is_duplicate;         /* Another entry is the same server. */
        bool may_be_duplicate;     /* An entry with the same address may be another server. */
    } entries[];
};

/* True if the entry is the first replica of a named shard. */
static inline bool endpoint_set_begins_shard(const struct endpoint_set *set, size_t index) {
    return !shard_names_equal(set->entries[index].endpoint->shard,
                              index ? set->entries[index - 1].endpoint->shard : NULL);
}

/* Returns an empty set with room for `capacity`, or NULL when memory runs out. Copies `balance`. */
struct endpoint_set *endpoint_set_new(const struct balance_settings *balance, size_t capacity);
bool endpoint_set_equals(const struct endpoint_set *a, const struct endpoint_set *b);
/* Accepts NULL. */
void endpoint_set_release(struct endpoint_set *set);

struct upstream {
    atomic_size_t references;
    enum protocol protocol;
    /* When any thread last lost a connection to the upstream, or its endpoint set changed. */
    _Atomic int64_t disturbed_ns;
    atomic_size_t next_start; /* The index at which the next loop's balancer begins. */
    struct {
        pthread_mutex_t lock;
        struct endpoint_set *endpoint_set;
    } shared; /* Private. */
    char name[];
};

/* Publish an endpoint set before sharing the upstream. Returns NULL when memory runs out. */
struct upstream *upstream_new(const char *name, enum protocol protocol);
struct upstream *upstream_retain(struct upstream *upstream);
/* Accepts NULL. */
void upstream_release(struct upstream *upstream);

/* Takes ownership of `set`. Each loop sees it at its next channel_pool_refresh. */
void upstream_publish(struct upstream *upstream, struct endpoint_set *set);
/* Returns a new reference to the current set. */
struct endpoint_set *upstream_endpoint_set(struct upstream *upstream);
