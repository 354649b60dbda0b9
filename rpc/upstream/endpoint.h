/* One reactor's connections to one backend, and what it knows of that backend's health.
 *
 * It connects when first called, and again whenever its connections are full. It is down from a
 * failure to connect until a retry succeeds. */
#pragma once

#include "rpc/call.h"
#include "rpc/request.h"
#include "rpc/upstream/settings.h"

struct endpoint;

enum { WATCH_RANKS = 3 };

/* Told when an endpoint comes back up. It may unlink itself, but no other watch. */
struct watch {
    struct link link;
    unsigned rank; /* The lowest are told first, and so get the endpoint's free slots. */
    void (*on_up)(struct watch *watch, struct endpoint *endpoint);
};

struct endpoint {
    const struct endpoint_settings *settings;
    size_t index; /* In its upstream. */
    size_t call_count;
    bool is_down;
    char failure[160]; /* Why it is down. */
    char *label;       /* As in "upstream search: 10.0.0.1:9001". */

    /* The rest is private. */
    const struct upstream_settings *upstream;
    struct loop *loop;
    struct list *watches;
    struct list waiting, connections;
    struct list retired; /* Connections that take no more calls, and only finish their own. */
    size_t connecting;
    uint32_t capacity;    /* Of the latest connection: what to expect of the next. */
    size_t address_index; /* Which of a name's addresses worked last. */
    bool is_resolving, is_closed;
    int64_t backoff_ns;
    struct timer retry; /* While it runs, no connection is opened. */
};

MUST_USE bool endpoint_init(struct endpoint *endpoint, struct loop *loop,
                            const struct upstream_settings *upstream, size_t index,
                            struct list *watches);

/* Closes every connection and fails their calls. Let the loop turn before endpoint_fini. */
void endpoint_close(struct endpoint *endpoint);
void endpoint_fini(struct endpoint *endpoint);

/* For a call that was never sent, because the endpoint is down. */
static inline struct status endpoint_down_status(const struct endpoint *endpoint) {
    struct status status =
        status_new(RPC_UNAVAILABLE, "%s is down: %s", endpoint->label, endpoint->failure);
    status.replay = REPLAY_UNSENT;
    return status;
}

/* The resolver has news. */
void endpoint_on_resolved(struct endpoint *endpoint);

/* One attempt at a call on this endpoint. It stops using `request` once it has left. NULL when
 * memory runs out. */
struct call *endpoint_call_new(struct endpoint *endpoint, const struct request *request,
                               struct caller *caller);

/* Whether the backend has been sent the head of a call from endpoint_call_new. */
bool endpoint_call_has_left(const struct call *call);
