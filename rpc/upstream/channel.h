/* A channel is one loop's view of an upstream: a subchannel for each endpoint, and the balancer's
 * state. Each shared type has a counterpart that belongs to one loop:
 *
 *     shared by all threads    one loop's own
 *     upstream                 channel
 *     endpoint_set             subchannel_list
 *     endpoint                 subchannel */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/upstream/retry_budget.h"
#include "rpc/upstream/subchannel.h"
#include "rpc/upstream/upstream.h"

/* Adjacent subchannels of one list, among which the balancer picks and outlier detection compares:
 * the replicas of a shard, or all of a channel's. */
struct subchannel_group {
    struct subchannel_list *list;
    size_t first, count;

    /* The rest is private to rpc/upstream/. */
    size_t cursor; /* Counts from `first`. */
    uint64_t picks;
    uint64_t id; /* Equal for the groups that stand for one shard in successive lists. */
    struct list outlier_candidates; /* The outlier_state of subchannels whose last call failed. */
};

/* The subchannels for one endpoint set. Retain the list to keep using an index into it. */
struct subchannel_list {
    size_t references;
    struct endpoint_set *endpoint_set;
    struct subchannel_group *shards; /* NULL unless the upstream names its shards. */
    size_t named_shard_count;
    struct name_table shards_by_name;
    size_t count;
    struct subchannel_entry {
        struct subchannel *subchannel;
        uint64_t name_hash; /* The mixed hash of the endpoint's name. */
    } entries[];
};

static inline struct subchannel_list *subchannel_list_retain(struct subchannel_list *list) {
    list->references++;
    return list;
}

/* Accepts NULL. */
void subchannel_list_release(struct subchannel_list *list);

static inline struct subchannel *subchannel_list_at(const struct subchannel_list *list,
                                                    size_t index) {
    return list->entries[index].subchannel;
}

static inline struct subchannel *subchannel_group_at(const struct subchannel_group *group,
                                                     size_t index) {
    return subchannel_list_at(group->list, group->first + index);
}

/* A fan-out makes one call for each shard. Unless shards are named, each endpoint is one. */
static inline size_t subchannel_list_shard_count(const struct subchannel_list *list) {
    return list->shards ? list->named_shard_count : list->count;
}

static inline const char *subchannel_list_shard_name(const struct subchannel_list *list,
                                                     size_t shard) {
    return list->shards ? subchannel_group_at(&list->shards[shard], 0)->endpoint->shard
                        : subchannel_list_at(list, shard)->endpoint->name;
}

/* Returns the prefix for the shard's error messages. */
static inline const char *subchannel_list_shard_label(const struct subchannel_list *list,
                                                      size_t shard) {
    return list->shards ? subchannel_group_at(&list->shards[shard], 0)->endpoint->group_label
                        : subchannel_list_at(list, shard)->endpoint->label;
}

/* Returns NULL if no shard has that name. */
static inline struct subchannel_group *
subchannel_list_find_shard(const struct subchannel_list *list, struct text name) {
    return name_table_find(&list->shards_by_name, name);
}

/* Returns the first subchannel whose endpoint has that name, or NULL. */
struct subchannel *subchannel_list_find(const struct subchannel_list *list, struct text name);

enum { WATCHER_RANKS = 3 };

/* on_change runs when a subchannel comes back up or fails its health check. A NULL subchannel means
 * that the list was replaced. The callback may unlink its own watcher, but no other. */
struct connectivity_watcher {
    struct link link;
    unsigned rank; /* Lower ranks are notified first, and so get the endpoint's free slots. */
    void (*on_change)(struct connectivity_watcher *watcher, struct subchannel *subchannel);
};

struct channel {
    struct upstream *upstream;
    struct loop *loop;
    struct subchannel_list *subchannel_list; /* Replaced only by channel_pool_* functions. */
    struct list watchers; /* Append a connectivity_watcher to subscribe, unlink it to leave. */
    struct retry_budget retry_budget;
    struct subchannel_group all; /* Covers `subchannel_list`. */

    /* The rest is private to rpc/upstream/. */
    struct channel_pool *pool;
    struct link link;
    struct list subchannels; /* Includes removed subchannels that still have calls. */
    size_t references;
    int busy_subchannels; /* How many subchannels have calls. */
    bool has_started;     /* The groups' cursors have been offset from other loops' cursors. */
    uint64_t last_shard_id;
};

/* Returns the subchannels that may now serve a call to `shard`, which may be from an earlier list.
 * NULL stands for any shard. A shard keeps its earlier replicas if the channel no longer has it, or
 * if its name now also covers a server that came from another shard. */
static inline struct subchannel_group *channel_group(struct channel *channel,
                                                     struct subchannel_group *shard) {
    if (!shard || shard->list == channel->subchannel_list)
        return shard ? shard : &channel->all;
    struct subchannel_group *successor = subchannel_list_find_shard(
        channel->subchannel_list, text_of(subchannel_group_at(shard, 0)->endpoint->shard));
    return successor && successor->id == shard->id ? successor : shard;
}

/* Rendezvous hashing sends a key to the endpoint with the highest mix(hash(key) ^ name_hash), so
 * only a removed endpoint's keys move. The mix is SplitMix64's finaliser. */
static inline uint64_t rendezvous_mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* Whether the request's `keys.hash` ties it to one endpoint. */
static inline bool channel_hashes(const struct channel *channel, const struct request *request) {
    return request->keys.has_hash &&
           channel->subchannel_list->endpoint_set->balance.kind == BALANCE_HASH;
}

/* All the channels of one loop. Zero the struct, then set `loop`. */
struct channel_pool {
    struct loop *loop;
    struct list channels;
    struct name_table channels_by_upstream;
};

/* Returns a new reference to this loop's channel for `upstream`, or NULL when memory runs out. */
struct channel *channel_pool_get(struct channel_pool *pool, struct upstream *upstream);
/* Applies changes to endpoint sets, health statuses and DNS answers. Returns false if memory ran
 * out, which leaves some subchannel list out of date. */
bool channel_pool_refresh(struct channel_pool *pool);
/* Closes every connection and fails their calls. */
void channel_pool_close(struct channel_pool *pool);

/* After the last release, each connection closes once its calls have ended. Accepts NULL. */
void channel_release(struct channel *channel);

/* For subchannels. */
void channel_notify_watchers(struct channel *channel, struct subchannel *subchannel);
void channel_free_if_unused(struct channel *channel);
