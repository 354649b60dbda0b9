#include "rpc/upstream/balancer.h"

/* least_request compares only this many endpoints, so its cost is bounded. */
enum { CANDIDATES = 8 };

struct pick_filter {
    bool accepts_last_resort;
    const struct tried_endpoints *tried; /* May be NULL. */
};

static bool is_eligible(const struct subchannel *subchannel, struct pick_filter filter) {
    return subchannel_is_usable(subchannel, filter.accepts_last_resort) &&
           !tried_endpoints_has(filter.tried, subchannel);
}

/* True if any loop has a ping to the endpoint that is unanswered. */
static bool is_silent(const struct subchannel *subchannel, struct pick_filter filter) {
    return !filter.accepts_last_resort &&
           atomic_load_explicit(&subchannel->endpoint->silent_loops, memory_order_relaxed);
}

static struct subchannel *pick_by_key(const struct subchannel_group *group, uint64_t key_hash,
                                      struct pick_filter filter) {
    const struct subchannel_list *list = group->list;
    struct subchannel *best = NULL;
    uint64_t best_weight = 0;
    for (size_t i = group->first; i < group->first + group->count; i++) {
        uint64_t weight = rendezvous_mix(key_hash ^ list->entries[i].name_hash);
        if ((!best || weight > best_weight) && is_eligible(subchannel_list_at(list, i), filter) &&
            !is_silent(subchannel_list_at(list, i), filter)) {
            best = subchannel_list_at(list, i);
            best_weight = weight;
        }
    }
    return best;
}

/* Counts this loop's calls, plus one for each other loop that has any. */
static size_t load_of(const struct subchannel *subchannel) {
    int loops = atomic_load_explicit(&subchannel->endpoint->busy_loops, memory_order_relaxed);
    return subchannel->call_count + (size_t)loops - (subchannel->call_count > 0);
}

/* A failing endpoint is picked at most once in each rotation, or in every two under load. */
static bool is_throttled(const struct channel *channel, const struct subchannel_group *group,
                         const struct subchannel *subchannel) {
    size_t gap = group->count * (channel->busy_subchannels ? 2 : 1);
    return subchannel_is_failing(subchannel) &&
           group->picks + 1 - subchannel->last_picks[group != &channel->all] < gap;
}

/* Picks the least busy of the next `candidates` endpoints. One candidate gives round robin. */
static struct subchannel *pick_least_busy(struct channel *channel, struct subchannel_group *group,
                                          size_t candidates, struct pick_filter filter) {
    struct subchannel *best = NULL;
    size_t count = group->count, least = SIZE_MAX, best_index = 0;
    for (size_t i = 0, index = group->cursor; i < count && candidates && least; i++, index++) {
        index = index < count ? index : 0;
        struct subchannel *subchannel = subchannel_group_at(group, index);
        if (!is_eligible(subchannel, filter))
            continue;
        size_t penalty = is_throttled(channel, group, subchannel) ? SIZE_MAX / 2 : 0;
        /* Read other loops' atomics only for a subchannel that could win. */
        if (penalty + subchannel->call_count < least) {
            if (is_silent(subchannel, filter))
                continue;
            size_t load = penalty + load_of(subchannel);
            if (load < least) {
                best = subchannel;
                best_index = index;
                least = load;
            }
        }
        candidates--;
    }
    if (best && !filter.tried) {
        group->cursor = best_index + 1;
        best->last_picks[group != &channel->all] = ++group->picks;
    }
    return best;
}

static struct subchannel *pick(struct channel *channel, struct subchannel_group *shard,
                               const struct request *request, bool was_refused,
                               struct pick_filter filter) {
    struct subchannel_group *group = channel_group(channel, shard);
    bool ignores_load =
        was_refused || channel->subchannel_list->endpoint_set->balance.kind == BALANCE_ROUND_ROBIN;
    return channel_hashes(channel, request)
               ? pick_by_key(group, request->keys.hash, filter)
               : pick_least_busy(channel, group, ignores_load ? 1 : CANDIDATES, filter);
}

static void offset_cursors(struct channel *channel) {
    struct subchannel_list *list = channel->subchannel_list;
    size_t start = channel->upstream->next_start++;
    channel->has_started = true;
    channel->all.cursor = start % list->count;
    for (size_t i = 0; i < list->named_shard_count; i++)
        list->shards[i].cursor = start % list->shards[i].count;
}

struct subchannel *balancer_pick(struct channel *channel, struct subchannel_group *shard,
                                 const struct request *request, bool was_refused) {
    if (!channel->has_started && request->usage)
        offset_cursors(channel);
    struct subchannel *choice = pick(channel, shard, request, was_refused, (struct pick_filter){0});
    if (choice)
        return choice;
    return pick(channel, shard, request, was_refused,
                (struct pick_filter){.accepts_last_resort = true});
}

struct subchannel *balancer_pick_other(struct channel *channel, struct subchannel_group *shard,
                                       const struct request *request,
                                       const struct tried_endpoints *tried) {
    return pick(channel, shard, request, false, (struct pick_filter){.tried = tried});
}

struct subchannel *balancer_pick_last_resort(struct channel *channel,
                                             struct subchannel_group *shard,
                                             const struct tried_endpoints *tried) {
    const struct subchannel_group *group = channel_group(channel, shard);
    struct subchannel *best = NULL;
    for (size_t i = 0; i < group->count; i++) {
        struct subchannel *replica = subchannel_group_at(group, i);
        if (is_silent(replica, (struct pick_filter){0}))
            continue;
        if (subchannel_is_usable(replica, false) && !subchannel_keeps_failing(replica))
            return NULL;
        if (is_eligible(replica, (struct pick_filter){true, tried}) &&
            (!best || replica->health.error_score < best->health.error_score))
            best = replica;
    }
    return best;
}
