/* One loop's view of one backend: its connections, and its health.
 *
 * It lives for as long as it has a reference or a call, so one that a reload removes still finishes
 * its calls. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/upstream/endpoint.h"
#include "rpc/upstream/outlier_detection.h"
#include "rpc/upstream/pool.h"

struct channel;

/* How the latest attempts to connect have gone. */
enum connect_result {
    CONNECT_OK,
    CONNECT_FAILED,
    CONNECT_TIMED_OUT,
    CONNECT_LOCAL_FAILURE, /* The gateway lacks descriptors or memory. */
};

/* What this loop makes of the backend's health. standing.c keeps it. */
struct subchannel_health {
    bool is_down; /* It is unreachable or unfit, and calls to it fail at once. */
    /* It is ejected, silent or untried, so the balancer takes it only as a last resort. */
    bool is_last_resort;
    bool is_silent;       /* From an unanswered ping until it answers anything. */
    unsigned error_score; /* Errors of any kind raise it, and successes lower it. */
    enum connect_result connect_result;

    /* For rpc/upstream/. */
    struct outlier_state outlier;
    enum health_status health_status;
    unsigned ejections;
    struct timer ejection;    /* Runs while it is ejected. */
    char failure[CAUSE_SIZE]; /* Why it is down. */
};

struct subchannel {
    struct endpoint *endpoint;
    struct channel *channel; /* NULL for one that stands alone, and heeds no verdict. */
    size_t index;            /* In its upstream's lineup, unless it has left that. */
    size_t call_count;
    uint64_t last_pick; /* The balancer's count of picks, when it last picked this one. */
    bool is_removed, is_closed;
    struct subchannel_health health;

    /* The rest is private. */
    struct loop *loop;
    size_t references;
    struct connection_pool pool;
    struct link link; /* In its channel's `subchannels`. */
    struct task disposal;
};

/* Takes a reference to `backend`. `upstream` may be NULL. NULL when memory runs out. */
struct subchannel *subchannel_new(struct loop *loop, struct endpoint *endpoint,
                                  struct channel *channel);

static inline struct subchannel *subchannel_retain(struct subchannel *subchannel) {
    subchannel->references++;
    return subchannel;
}

/* It is freed no sooner than the end of the turn. Accepts NULL. */
void subchannel_release(struct subchannel *subchannel);

/* For its pool, when a connection has closed. */
void subchannel_dispose_if_unused(struct subchannel *subchannel);

/* Closes every connection, and fails their calls and all later ones. */
void subchannel_close(struct subchannel *subchannel);

/* Catches up with the resolver, and with the backend's verdict. */
void subchannel_refresh(struct subchannel *subchannel);

static inline bool subchannel_is_usable(const struct subchannel *subchannel,
                                        bool accepts_last_resort) {
    return !subchannel->health.is_down &&
           (accepts_last_resort || !subchannel->health.is_last_resort);
}

/* Whether its latest calls have mostly ended in errors. Errors are quick, so it looks idle. */
static inline bool subchannel_is_failing(const struct subchannel *subchannel) {
    return subchannel->health.error_score > 1;
}

/* For a call that was never sent, because the endpoint is down. */
static inline struct status subchannel_down_status(const struct subchannel *subchannel) {
    struct status status = status_new(RPC_UNAVAILABLE, "%s is down: %s",
                                      subchannel->endpoint->label, subchannel->health.failure);
    status.replay = REPLAY_UNSENT;
    return status;
}

/* One attempt at a call on this endpoint. If the backend needs a slot, it stops using `request`
 * once it has left. NULL when memory runs out. */
struct call *subchannel_call_new(struct subchannel *subchannel, const struct request *request,
                                 struct caller *caller);

/* Whether a call from subchannel_call_new is running, and its head has gone to the backend. */
bool subchannel_call_has_sent_head(const struct call *call);
