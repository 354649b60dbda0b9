/* One loop's view of one backend: its connections, and its health.
 *
 * It lives for as long as it has a reference or a call, so one that a reload removes still finishes
 * its calls. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/upstream/backend.h"
#include "rpc/upstream/outlier.h"
#include "rpc/upstream/pool.h"

struct upstream;

/* How the latest attempts to connect have gone. */
enum reach {
    REACH_FINE,
    REACH_FAILED,
    REACH_TIMED_OUT,
    REACH_LOCAL_FAILURE, /* The gateway lacks descriptors or memory. */
};

/* What this loop makes of the backend's health. standing.c keeps it. */
struct standing {
    bool is_down; /* It is unreachable or unfit, and calls to it fail at once. */
    /* It is ejected, silent or untried, so the balancer takes it only as a last resort. */
    bool is_shunned;
    bool is_silent;       /* From an unanswered ping until it answers anything. */
    unsigned error_score; /* Errors of any kind raise it, and successes lower it. */
    enum reach reach;

    /* For rpc/upstream/. */
    struct outlier outlier;
    enum verdict verdict;
    unsigned ejections;
    struct timer ejection;    /* Runs while it is ejected. */
    char failure[CAUSE_SIZE]; /* Why it is down. */
};

struct endpoint {
    struct backend *backend;
    struct upstream *upstream; /* NULL for one that stands alone, and heeds no verdict. */
    size_t index;              /* In its upstream's lineup, unless it has left that. */
    size_t call_count;
    uint64_t last_pick; /* The balancer's count of picks, when it last picked this one. */
    bool is_removed, is_closed;
    struct standing standing;

    /* The rest is private. */
    struct loop *loop;
    size_t references;
    struct pool pool;
    struct link link; /* Among all that its upstream has, or has had. */
    struct task disposal;
};

/* Takes a reference to `backend`. `upstream` may be NULL. NULL when memory runs out. */
struct endpoint *endpoint_new(struct loop *loop, struct backend *backend,
                              struct upstream *upstream);

static inline struct endpoint *endpoint_retain(struct endpoint *endpoint) {
    endpoint->references++;
    return endpoint;
}

/* It is freed no sooner than the end of the turn. Accepts NULL. */
void endpoint_release(struct endpoint *endpoint);

/* For its pool, when a connection has closed. */
void endpoint_dispose_if_unused(struct endpoint *endpoint);

/* Closes every connection, and fails their calls and all later ones. */
void endpoint_close(struct endpoint *endpoint);

/* Catches up with the resolver, and with the backend's verdict. */
void endpoint_refresh(struct endpoint *endpoint);

static inline bool endpoint_will_do(const struct endpoint *endpoint, bool is_last_resort) {
    return !endpoint->standing.is_down && (is_last_resort || !endpoint->standing.is_shunned);
}

/* Whether its latest calls have mostly ended in errors. Errors are quick, so it looks idle. */
static inline bool endpoint_is_failing(const struct endpoint *endpoint) {
    return endpoint->standing.error_score > 1;
}

/* For a call that was never sent, because the endpoint is down. */
static inline struct status endpoint_down_status(const struct endpoint *endpoint) {
    struct status status = status_new(RPC_UNAVAILABLE, "%s is down: %s", endpoint->backend->label,
                                      endpoint->standing.failure);
    status.replay = REPLAY_UNSENT;
    return status;
}

/* One attempt at a call on this endpoint. If the backend needs a slot, it stops using `request`
 * once it has left. NULL when memory runs out. */
struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller);

/* Whether a call from endpoint_call_new is running, and its head has gone to the backend. */
bool endpoint_call_has_left(const struct call *call);
