/* The calls that wait for a connection of one subchannel. Clients are served round robin, so no
 * call waits behind another client's backlog. Stalled calls come last. */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/transport/client.h"

/* Embedded beside a call, initially zeroed. */
struct connection_waiter {
    struct client_call *call;
    struct wait_queue *queue; /* NULL unless the call is waiting. */

    /* The rest is private. */
    struct link link;
    struct client_queue *client; /* NULL while the call is stalled. */
    int64_t since_ns, counted_ns;
};

/* A zeroed queue is empty, and an empty queue owns no memory. */
struct wait_queue {
    size_t length;
    struct list stalled; /* The waiters that were stalled when last checked. */

    /* The rest is private. */
    struct list clients; /* In round-robin order. */
    struct name_table clients_by_id;
};

/* Returns false when memory runs out. */
MUST_USE bool wait_queue_add(struct wait_queue *queue, struct connection_waiter *waiter);
/* Does nothing if the call is not waiting. */
void wait_queue_remove(struct connection_waiter *waiter);
/* Removes and returns the next call. The queue must not be empty. */
struct client_call *wait_queue_take(struct wait_queue *queue);

/* Rechecks which calls are stalled. Returns how many calls are ready to use a connection, counting
 * each at most once in USAGE_CHECK_MS. */
size_t wait_queue_count_ready(struct wait_queue *queue, int64_t now_ns);
