/* A call to an upstream. It picks an endpoint and makes an attempt there. If the failure proves
 * that the call never started, it replays the call, as gRPC's transparent retry does. */
#pragma once

#include "rpc/forward/backend_call.h"
#include "rpc/upstream/channel.h"
#include "rpc/upstream/tried_endpoints.h"

struct attempt {
    struct channel *channel;
    struct subchannel *subchannel; /* The balancer's choice, which is not down. */
    bool is_pinned;                /* The call may not use another endpoint. */
    bool stays_in_shard;           /* The call may use only the subchannel's peers. */
    bool is_replay;
    int64_t spill_ns; /* Unless zero, the call is pinned only until it has waited this long. */
    const struct reply_timeouts *timeouts; /* May be NULL. */
    /* May be NULL. Avoid these endpoints, except `subchannel`, and add the one that is used. */
    struct tried_endpoints *tried;
    const struct request *request;
    struct caller *caller;
};

/* A hook between picking an endpoint and calling it. The engine uses it to wait for a slot. */
struct admission_control {
    /* Returns the attempt's call, not yet started, or NULL when memory runs out. */
    struct call *(*open)(const struct admission_control *admission, const struct attempt *attempt);
    unsigned rank; /* The connectivity_watcher rank of its calls. */
};

struct target {
    struct channel *channel;
    struct subchannel *subchannel;  /* Borrowed. NULL leaves the choice to the balancer. */
    struct subchannel_group *shard; /* Borrowed. Unless NULL, the balancer picks a replica of it. */
    const struct admission_control *admission; /* For endpoints with `needs_slot`. May be NULL. */
    bool wait_for_ready;               /* Wait for an endpoint that is down, rather than fail. */
    const struct retry_policy *policy; /* May be NULL. Read by target_call_new. */
    const struct reply_timeouts *timeouts; /* For each attempt. May be NULL. */
    struct tried_endpoints *tried; /* Endpoints to avoid, or NULL. Each attempt adds its own. */
};

/* Confines the target to one shard. Keep `list` retained while the target's call lives. */
static inline void target_select_shard(struct target *target, struct subchannel_list *list,
                                       size_t shard) {
    if (list->shards)
        target->shard = &list->shards[shard];
    else
        target->subchannel = subchannel_list_at(list, shard);
}

/* Returns the label of the one endpoint or shard that the target is confined to, or NULL. */
static inline const char *target_label(const struct target *target) {
    return target->subchannel ? target->subchannel->endpoint->label
           : target->shard    ? subchannel_group_at(target->shard, 0)->endpoint->group_label
                              : NULL;
}

static inline void target_describe(const struct target *target, struct string *out) {
    if (target_label(target))
        string_add(out, text_of(target_label(target)));
    else
        string_printf(out, "upstream %s", target->channel->upstream->name);
}

/* Copies `target`. The call sends the request's deadline to the backend, but the caller must
 * enforce it, with call_set_deadline. Returns NULL when memory runs out. */
struct call *forward_new(const struct target *target, const struct request *request,
                         struct caller *caller);
