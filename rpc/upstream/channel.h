/* One loop's view of a cluster: an endpoint for each of its backends, and the balancer over them.
 *
 *     shared by all threads    one loop's own
 *     cluster                  upstream
 *     roster                   lineup
 *     backend                  endpoint
 */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/upstream/retry_budget.h"
#include "rpc/upstream/subchannel.h"
#include "rpc/upstream/upstream.h"

/* The endpoints at one time. Whoever goes on using one by its index must retain this. */
struct subchannel_list {
    size_t references;
    struct endpoint_set *endpoint_set;
    size_t count;
    struct subchannel_entry {
        struct subchannel *subchannel;
        uint64_t name_hash;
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

/* The first endpoint with that name, or NULL. */
struct subchannel *subchannel_list_find(const struct subchannel_list *list, struct text name);

enum { WATCHER_RANKS = 3 };

/* Told when an endpoint comes back up, or is found unfit; or, with NULL, that there is a new
 * lineup. It may unlink itself, but no other watch. */
struct connectivity_watcher {
    struct link link;
    unsigned rank; /* The lowest are told first, and so get the endpoint's free slots. */
    void (*on_change)(struct connectivity_watcher *watcher, struct subchannel *subchannel);
};

struct channel {
    struct upstream *upstream;
    struct loop *loop;
    struct subchannel_list
        *subchannel_list; /* The latest. It changes only in the fleet's functions. */
    struct list watchers; /* Of struct connectivity_watcher. Append to join; unlink to leave. */
    struct retry_budget retry_budget;

    /* The rest is private. */
    struct channel_pool *pool;
    struct link link;
    struct list subchannels; /* With those that have left the lineup, and still have calls. */
    size_t references;
    struct list
        outlier_candidates; /* Of struct outlier_state: the endpoints whose latest calls failed. */
    int busy_subchannels;   /* Those that have calls. */
    size_t cursor;
    uint64_t picks;
    bool has_started; /* Its cursor has been set apart from other loops'. */
};

/* Returns the header value that ties the request to one endpoint, or absent text. */
static inline struct text channel_hash_key(const struct channel *channel,
                                           const struct request *request) {
    const struct balance_settings *balance = &channel->subchannel_list->endpoint_set->balance;
    return balance->kind == BALANCE_HASH ? headers_find(&request->headers, balance->hash_header)
                                         : (struct text){0};
}

/* All the upstreams of one loop. Zero it, then set the loop. */
struct channel_pool {
    struct loop *loop;
    struct list channels;
    struct name_table channels_by_upstream;
};

/* A reference to this loop's upstream for the cluster. NULL when memory runs out. */
struct channel *channel_pool_get(struct channel_pool *pool, struct upstream *upstream);
/* Catches up with rosters, verdicts and the resolver. False if memory ran out, and some lineup is
 * as it was. */
bool channel_pool_refresh(struct channel_pool *pool);
/* Closes every connection and fails their calls. */
void channel_pool_close(struct channel_pool *pool);

/* With the last reference its connections close, each once its calls are over. Accepts NULL. */
void channel_release(struct channel *channel);

/* For endpoints. */
void channel_notify_watchers(struct channel *channel, struct subchannel *subchannel);
void channel_remove_subchannel(struct channel *channel, struct subchannel *subchannel);
