/* One endpoint's connections, and the calls that wait for them. Private to rpc/upstream/.
 *
 * It connects when first called, and again whenever no connection has good room. Calls whose heads
 * might make the backend close a connection are kept apart: each gets a connection to itself. */
#pragma once

#include "rpc/upstream/wait_queue.h"

struct subchannel;

enum { GROUP_SHARED, GROUP_ISOLATED, GROUP_COUNT };

/* The connections that take one kind of call. */
struct connection_group {
    struct list connections; /* The latest to have been used is first. */
    struct wait_queue waiting;
    size_t connecting;
};

struct connection_pool {
    const struct transport *transport;
    struct connection_group groups[GROUP_COUNT];
    struct client_limits limits;
    struct list busy;    /* HTTP/1.1 connections that have their one call. */
    struct list retired; /* Connections that take no more calls, and only finish their own. */

    uint32_t capacity;    /* Of the latest connection: what to expect of the next. */
    size_t address_index; /* Which of a name's addresses worked last. */
    bool is_resolving, is_probing;
    int64_t answered_ns; /* When the backend last answered a new connection. */
    size_t silent_count; /* Of the connections. */
    int64_t silent_since_ns;
    int64_t backoff_ns;       /* Zero unless the latest attempt to connect failed. */
    int64_t local_failure_ns; /* Since when attempts have failed for lack of our own resources. */
    struct timer reconnect;   /* While it runs, no connection is opened. */
    struct timer sweep;       /* Runs while there are HTTP/2 connections to spare. */

    /* For eviction.c. */
    struct timer eviction;
    int64_t eviction_due_ns, eviction_ran_ns;
};

void connection_pool_init(struct subchannel *subchannel);
/* Closes every connection, and fails the waiting calls. */
void connection_pool_close(struct subchannel *subchannel);
bool connection_pool_is_empty(const struct connection_pool *pool);

/* Opens the call, now or when there is a connection for it. The endpoint must not be down. */
void connection_pool_start_call(struct subchannel *subchannel, struct connection_waiter *waiter);
void connection_pool_fail_waiting(struct subchannel *subchannel);

/* For connections, when one has opened, changed or closed. */
void connection_pool_dispatch(struct subchannel *subchannel);
void connection_pool_schedule_sweep(struct subchannel *subchannel);

/* Catches up with the resolver. */
void connection_pool_refresh(struct subchannel *subchannel);

/* Whether its waiting calls cannot count on a new connection. */
bool connection_pool_is_exhausted(const struct connection_pool *pool,
                                  const struct connection_group *group);
