/* One loop's connections to one backend.
 *
 * It connects when first called, and again whenever its connections are full. It lives for as long
 * as it has a reference or a call, so one that a reload removes still finishes its calls. */
#pragma once

#include "rpc/call.h"
#include "rpc/upstream/backend.h"

struct upstream;

/* What this loop makes of the backend's health. standing.c keeps it. */
struct standing {
    bool is_down;    /* It is unreachable or unfit, and calls to it fail at once. */
    bool is_shunned; /* It is ejected or untried, so the balancer takes it only as a last resort. */
    char failure[CAUSE_SIZE]; /* Why it is down. */

    /* The rest is private. */
    bool is_unreachable; /* From a failure to connect until a retry succeeds. */
    enum verdict verdict;
    size_t failures; /* In a row. */
    unsigned ejections;
    struct timer ejection; /* Runs while it is ejected. */
};

struct endpoint {
    struct backend *backend;
    size_t index; /* In its upstream's lineup, unless it has left that. */
    size_t call_count;
    bool is_removed;
    struct standing standing;

    /* The rest is private. */
    struct upstream *upstream; /* NULL for one that stands alone, and heeds no verdict. */
    struct link link;          /* Among all that its upstream has, or has had. */
    struct loop *loop;
    size_t references;
    struct task disposal;
    const struct transport *transport;
    struct list waiting, connections;
    struct list busy;    /* HTTP/1.1 connections that have their one call. */
    struct list retired; /* Connections that take no more calls, and only finish their own. */
    size_t connecting;
    uint32_t capacity;    /* Of the latest connection: what to expect of the next. */
    size_t address_index; /* Which of a name's addresses worked last. */
    bool is_resolving, is_closed;
    int64_t backoff_ns;
    struct timer retry; /* While it runs, no connection is opened. */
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

/* Closes every connection, and fails their calls and all later ones. */
void endpoint_close(struct endpoint *endpoint);

/* Catches up with the resolver, and with the backend's verdict. */
void endpoint_refresh(struct endpoint *endpoint);

static inline bool endpoint_will_do(const struct endpoint *endpoint, bool is_last_resort) {
    return !endpoint->standing.is_down && (is_last_resort || !endpoint->standing.is_shunned);
}

/* For a call that was never sent, because the endpoint is down. */
static inline struct status endpoint_down_status(const struct endpoint *endpoint) {
    struct status status = status_new(RPC_UNAVAILABLE, "%s is down: %s", endpoint->backend->label,
                                      endpoint->standing.failure);
    status.replay = REPLAY_UNSENT;
    return status;
}

/* One attempt at a call on this endpoint. It stops using `request` once it has left. NULL when
 * memory runs out. */
struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller);

/* Whether a call from endpoint_call_new is running, and its head has gone to the backend. */
bool endpoint_call_has_left(const struct call *call);
