/* One subchannel's connections, and the calls that wait for them. Private to rpc/upstream/.
 *
 * The pool connects on the first call, and again whenever no connection has good room. A call whose
 * head might make the backend close the connection is isolated on a connection of its own. */
#pragma once

#include "rpc/upstream/wait_queue.h"

struct subchannel;

enum { GROUP_SHARED, GROUP_ISOLATED, GROUP_COUNT };

/* The connections and waiting calls of one kind: shared or isolated. */
struct connection_group {
    struct list connections; /* Most recently used first. */
    struct wait_queue waiting;
    size_t connecting;
};

struct connection_pool {
    const struct transport *transport;
    struct connection_group groups[GROUP_COUNT];
    struct client_limits limits;
    struct list busy;    /* HTTP/1.1 connections that are running a call. */
    struct list retired; /* Connections that finish their calls and take no new ones. */

    uint32_t capacity;    /* Calls per connection, estimated from the newest connection. */
    size_t address_index; /* Which of the host's addresses last accepted a connection. */
    bool is_resolving, is_probing;
    int64_t answered_ns; /* When the backend last answered a new connection. */
    size_t silent_count; /* How many connections have an unanswered ping. */
    int64_t silent_since_ns;
    int64_t backoff_ns;       /* Zero unless the latest attempt to connect failed. */
    int64_t local_failure_ns; /* When connects began to fail for lack of local resources. */
    struct timer reconnect;   /* No connection is opened while this runs. */
    struct timer sweep;       /* Runs while there are spare HTTP/2 connections. */

    /* For eviction.c. */
    struct timer eviction;
    int64_t eviction_ran_ns;
};

void connection_pool_init(struct subchannel *subchannel);
/* Closes every connection, and fails the waiting calls. */
void connection_pool_close(struct subchannel *subchannel);
bool connection_pool_is_empty(const struct connection_pool *pool);

/* Opens the call, now or once a connection has room. The subchannel must not be down. */
void connection_pool_start_call(struct subchannel *subchannel, struct connection_waiter *waiter);
void connection_pool_fail_waiting(struct subchannel *subchannel);

/* Opens waiting calls, and connections for them. Call it after any change to a connection. */
void connection_pool_dispatch(struct subchannel *subchannel);
void connection_pool_schedule_sweep(struct subchannel *subchannel);

/* Applies new DNS answers. */
void connection_pool_refresh(struct subchannel *subchannel);

/* True if the group's waiting calls cannot expect a new connection. */
bool connection_pool_is_exhausted(const struct connection_pool *pool,
                                  const struct connection_group *group);
