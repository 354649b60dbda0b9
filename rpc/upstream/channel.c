#include "rpc/upstream/channel.h"

#include <stdlib.h>

void subchannel_list_release(struct subchannel_list *list) {
    if (!list || --list->references)
        return;
    for (size_t i = 0; i < list->count; i++)
        subchannel_release(subchannel_list_at(list, i));
    endpoint_set_release(list->endpoint_set);
    name_table_fini(&list->shards_by_name);
    free(list->shards);
    free(list);
}

struct subchannel *subchannel_list_find(const struct subchannel_list *list, struct text name) {
    for (size_t i = 0; i < list->count; i++)
        if (text_equals(name, text_of(subchannel_list_at(list, i)->endpoint->name)))
            return subchannel_list_at(list, i);
    return NULL;
}

/* Returns false when memory runs out. */
static bool index_by_endpoint(const struct subchannel_list *list, struct name_table *out) {
    for (size_t i = 0; list && i < list->count; i++) {
        struct subchannel *subchannel = subchannel_list_at(list, i);
        if (!name_table_add(out, NAME_OF_POINTER(subchannel->endpoint), subchannel))
            return false;
    }
    return true;
}

static struct subchannel *retain_or_add_subchannel(struct channel *channel,
                                                   const struct name_table *existing,
                                                   struct endpoint *endpoint) {
    struct subchannel *subchannel = name_table_find(existing, NAME_OF_POINTER(endpoint));
    if (subchannel)
        return subchannel_retain(subchannel);
    if ((subchannel = subchannel_new(channel->loop, endpoint, channel)))
        list_append(&channel->subchannels, &subchannel->link);
    return subchannel;
}

/* Maps the name of each server in `list` to its endpoint. Returns false when memory runs out. */
static bool index_by_server(const struct subchannel_list *list, struct name_table *out) {
    for (size_t i = 0; list && i < list->count; i++) {
        struct endpoint *endpoint = subchannel_list_at(list, i)->endpoint;
        struct text name = text_of(endpoint->name);
        if (!endpoint_is_missing(endpoint) && !name_table_find(out, name) &&
            !name_table_add(out, name, endpoint))
            return false;
    }
    return true;
}

static bool has_server_of_another_shard(const struct subchannel_group *shard,
                                        const struct name_table *earlier_servers) {
    for (size_t i = 0; i < shard->count; i++) {
        const struct endpoint *endpoint = subchannel_group_at(shard, i)->endpoint;
        const struct endpoint *earlier = name_table_find(earlier_servers, text_of(endpoint->name));
        if (earlier && !endpoint_is_missing(endpoint) &&
            !shard_names_equal(earlier->shard, endpoint->shard))
            return true;
    }
    return false;
}

/* A shard keeps the ID and the rotation of the current list's shard of that name, unless it has
 * gained a server from another shard. A fan-out in flight may already have that server's reply, as
 * when two shards swap names. Returns false when memory runs out. */
static bool identify_shards(struct channel *channel, struct subchannel_list *list) {
    const struct subchannel_list *previous = channel->subchannel_list;
    struct name_table servers = {0};
    bool is_indexed = index_by_server(previous, &servers);
    for (size_t i = 0; is_indexed && i < list->named_shard_count; i++) {
        struct subchannel_group *shard = &list->shards[i];
        struct text name = text_of(subchannel_list_shard_name(list, i));
        const struct subchannel_group *earlier =
            previous ? subchannel_list_find_shard(previous, name) : NULL;
        if (earlier && !has_server_of_another_shard(shard, &servers)) {
            shard->id = earlier->id;
            shard->cursor = earlier->cursor;
            shard->picks = earlier->picks;
        } else {
            shard->id = ++channel->last_shard_id;
        }
    }
    name_table_fini(&servers);
    return is_indexed;
}

/* Returns false when memory runs out. */
static bool group_by_shard(struct channel *channel, struct subchannel_list *list) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        count += endpoint_set_begins_shard(list->endpoint_set, i);
    if (count == 0)
        return true;
    if (!(list->shards = calloc(count, sizeof *list->shards)))
        return false;
    for (size_t i = 0; i < list->count; i++) {
        if (endpoint_set_begins_shard(list->endpoint_set, i)) {
            struct text name = text_of(subchannel_list_at(list, i)->endpoint->shard);
            struct subchannel_group *shard = &list->shards[list->named_shard_count++];
            *shard = (struct subchannel_group){.list = list, .first = i};
            if (!name_table_add(&list->shards_by_name, name, shard))
                return false;
        }
        list->shards[list->named_shard_count - 1].count++;
    }
    return identify_shards(channel, list);
}

/* Retains `set`. An endpoint that is in the current list keeps its subchannel. */
static struct subchannel_list *subchannel_list_new(struct channel *channel,
                                                   struct endpoint_set *set) {
    struct subchannel_list *list = malloc(sizeof *list + set->count * sizeof *list->entries);
    if (!list)
        return NULL;
    set->references++;
    *list = (struct subchannel_list){.references = 1, .endpoint_set = set};
    struct name_table existing = {0};
    bool is_indexed = index_by_endpoint(channel->subchannel_list, &existing);
    while (is_indexed && list->count < set->count) {
        struct endpoint *endpoint = set->entries[list->count].endpoint;
        struct subchannel *subchannel = retain_or_add_subchannel(channel, &existing, endpoint);
        if (!subchannel)
            break;
        list->entries[list->count++] = (struct subchannel_entry){
            subchannel, rendezvous_mix(text_hash(text_of(endpoint->name)))};
    }
    name_table_fini(&existing);
    if (list->count == set->count && group_by_shard(channel, list))
        return list;
    subchannel_list_release(list);
    return NULL;
}

static void join_group(struct subchannel_group *group) {
    group->cursor %= group->count;
    for (size_t i = 0; i < group->count; i++) {
        struct subchannel *subchannel = subchannel_group_at(group, i);
        subchannel->is_removed = false;
        subchannel->index = group->first + i;
        subchannel->peers = group;
        outlier_join_peers(subchannel);
    }
}

/* `next` may be NULL. */
static void replace_subchannels(struct channel *channel, struct subchannel_list *next) {
    CHECK(!next || next->count);
    struct subchannel_list *previous = channel->subchannel_list;
    for (size_t i = 0; previous && i < previous->count; i++) {
        subchannel_list_at(previous, i)->is_removed = true;
        outlier_leave_peers(subchannel_list_at(previous, i));
    }
    channel->subchannel_list = channel->all.list = next;
    channel->all.count = next ? next->count : 0;
    if (next)
        join_group(&channel->all);
    for (size_t i = 0; next && i < next->named_shard_count; i++)
        join_group(&next->shards[i]);
    channel_notify_watchers(channel, NULL);
    subchannel_list_release(previous);
}

/* Returns false when memory runs out. The list then stays unchanged until the next refresh. */
static bool follow_endpoint_set(struct channel *channel) {
    struct endpoint_set *set = upstream_endpoint_set(channel->upstream);
    bool is_current = channel->subchannel_list && channel->subchannel_list->endpoint_set == set;
    struct subchannel_list *list = is_current ? NULL : subchannel_list_new(channel, set);
    endpoint_set_release(set);
    if (list)
        replace_subchannels(channel, list);
    return is_current || list;
}

void channel_notify_watchers(struct channel *channel, struct subchannel *subchannel) {
    for (unsigned rank = 0; rank < WATCHER_RANKS; rank++) {
        LIST_EACH (link, &channel->watchers) {
            struct connectivity_watcher *watcher =
                CONTAINER_OF(link, struct connectivity_watcher, link);
            if (watcher->rank == rank)
                watcher->on_change(watcher, subchannel);
        }
    }
}

void channel_free_if_unused(struct channel *channel) {
    if (channel->references || channel->subchannels.first)
        return;
    link_remove(&channel->link);
    name_table_remove(&channel->pool->channels_by_upstream, NAME_OF_POINTER(channel->upstream));
    upstream_release(channel->upstream);
    free(channel);
}

void channel_release(struct channel *channel) {
    if (!channel || --channel->references)
        return;
    CHECK(!channel->watchers.first);
    replace_subchannels(channel, NULL);
    channel_free_if_unused(channel);
}

static struct channel *channel_of(struct link *link) {
    return CONTAINER_OF(link, struct channel, link);
}

static struct channel *find_or_add_channel(struct channel_pool *pool, struct upstream *upstream) {
    struct name_table *table = &pool->channels_by_upstream;
    struct channel *channel = name_table_find(table, NAME_OF_POINTER(upstream));
    if (channel || !(channel = malloc(sizeof *channel)))
        return channel;
    *channel = (struct channel){.upstream = upstream, .loop = pool->loop, .pool = pool};
    if (!name_table_add(table, NAME_OF_POINTER(channel->upstream), channel)) {
        free(channel);
        return NULL;
    }
    upstream_retain(upstream);
    list_append(&pool->channels, &channel->link);
    return channel;
}

struct channel *channel_pool_get(struct channel_pool *pool, struct upstream *upstream) {
    struct channel *channel = find_or_add_channel(pool, upstream);
    if (!channel)
        return NULL;
    channel->references++;
    follow_endpoint_set(channel);
    if (channel->subchannel_list)
        return channel;
    channel_release(channel);
    return NULL;
}

static void visit_subchannels(struct channel *channel,
                              void (*visit)(struct subchannel *subchannel)) {
    LIST_EACH (link, &channel->subchannels)
        visit(CONTAINER_OF(link, struct subchannel, link));
}

bool channel_pool_refresh(struct channel_pool *pool) {
    bool is_ok = true;
    LIST_EACH (link, &pool->channels) {
        if (channel_of(link)->references)
            is_ok &= follow_endpoint_set(channel_of(link));
        visit_subchannels(channel_of(link), subchannel_refresh);
    }
    return is_ok;
}

void channel_pool_close(struct channel_pool *pool) {
    LIST_EACH (link, &pool->channels)
        visit_subchannels(channel_of(link), subchannel_close);
}
