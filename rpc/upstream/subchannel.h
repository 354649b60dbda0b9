/* A subchannel is one loop's view of an endpoint: its connections and its health. It lives while it
 * has a reference or a call, so calls to an endpoint that a reload removes still finish. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/upstream/connection_pool.h"
#include "rpc/upstream/endpoint.h"
#include "rpc/upstream/outlier_detection.h"

/* The result of the most recent attempts to connect. */
enum connect_result {
    CONNECT_OK,
    CONNECT_FAILED,
    CONNECT_TIMED_OUT,
    CONNECT_LOCAL_FAILURE, /* The gateway lacks descriptors or memory. */
};

/* This loop's view of the endpoint's health, maintained by subchannel_health.c. */
struct subchannel_health {
    bool is_down; /* The endpoint is unreachable or unhealthy, so calls to it fail at once. */
    /* The endpoint is ejected, silent or not yet checked, so the balancer prefers any other. */
    bool is_last_resort;
    bool is_silent;       /* A ping went unanswered, and nothing has been received since. */
    unsigned error_score; /* Any error raises the score, and a success lowers it. */
    enum connect_result connect_result;

    /* For rpc/upstream/. */
    struct outlier_state outlier;
    enum health_status health_status;
    unsigned ejections;
    struct timer ejection;    /* Runs while the endpoint is ejected. */
    char failure[CAUSE_SIZE]; /* Why the endpoint is down. */
};

struct subchannel {
    struct endpoint *endpoint;
    struct channel *channel; /* NULL for a standalone subchannel, which ignores health_status. */
    size_t index;            /* In the channel's subchannel list, unless `is_removed`. */
    struct subchannel_group *peers; /* Its shard, or else the whole list, unless `is_removed`. */
    size_t call_count;
    /* The value of a group's `picks` when the group last picked this subchannel. Index 0 is for the
     * whole list, and index 1 for the shard. */
    uint64_t last_picks[2];
    bool is_removed, is_closed;
    struct subchannel_health health;
    struct endpoint_recorder recorder;

    /* The rest is private. */
    struct loop *loop;
    size_t references;
    struct connection_pool pool;
    struct link link; /* In its channel's `subchannels`. */
    struct task disposal;
};

/* Retains `endpoint`. `channel` may be NULL. Returns NULL when memory runs out. */
struct subchannel *subchannel_new(struct loop *loop, struct endpoint *endpoint,
                                  struct channel *channel);

static inline struct subchannel *subchannel_retain(struct subchannel *subchannel) {
    subchannel->references++;
    return subchannel;
}

/* The subchannel is freed no sooner than the end of the turn. Accepts NULL. */
void subchannel_release(struct subchannel *subchannel);

/* The connection pool calls this when a connection has closed. */
void subchannel_dispose_if_unused(struct subchannel *subchannel);

/* Closes every connection, and fails their calls and all later ones. */
void subchannel_close(struct subchannel *subchannel);

/* Applies new DNS answers and the endpoint's health_status. */
void subchannel_refresh(struct subchannel *subchannel);

static inline bool subchannel_is_usable(const struct subchannel *subchannel,
                                        bool accepts_last_resort) {
    return !subchannel->health.is_down &&
           (accepts_last_resort || !subchannel->health.is_last_resort);
}

/* True if recent calls mostly ended in errors. Errors are fast, so such an endpoint looks idle. */
static inline bool subchannel_is_failing(const struct subchannel *subchannel) {
    return subchannel->health.error_score > 1;
}

/* True after more than one recent error. */
static inline bool subchannel_keeps_failing(const struct subchannel *subchannel) {
    return subchannel->health.error_score > 2;
}

/* Returns the status for a call that was never sent because the endpoint is down. */
static inline struct status subchannel_down_status(const struct subchannel *subchannel) {
    struct status status = status_new(RPC_UNAVAILABLE, "%s is down: %s",
                                      subchannel->endpoint->label, subchannel->health.failure);
    status.replay = REPLAY_UNSENT;
    return status;
}

/* Returns a call to this endpoint, or NULL when memory runs out. If the endpoint needs a slot, the
 * call stops borrowing `request` once it has sent its head. */
struct call *subchannel_call_new(struct subchannel *subchannel, const struct request *request,
                                 struct caller *caller);

/* True if a call from subchannel_call_new is running, and has sent its head to the backend. */
bool subchannel_call_is_head_sent(const struct call *call);
