/* The calls that wait for a connection to one endpoint. Clients take turns, so that no call waits
 * behind another client's backlog, and stalled calls come after all others. */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/transport/client.h"

/* Embedded beside a call, and zeroed. */
struct connection_waiter {
    struct client_call *call;
    struct wait_queue *queue; /* NULL unless it waits. */

    /* The rest is private. */
    struct link link;
    struct client_queue *client; /* NULL while it is stalled. */
    int64_t since_ns, counted_ns;
};

/* A zeroed one is empty, and an empty one holds no memory. */
struct wait_queue {
    size_t length;
    struct list stalled; /* Those that were stalled when last looked at. */

    /* The rest is private. */
    struct list clients; /* In the order of their turns. */
    struct name_table clients_by_id;
};

/* False when memory runs out. */
MUST_USE bool wait_queue_add(struct wait_queue *queue, struct connection_waiter *waiter);
/* Does nothing to one that is not waiting. */
void wait_queue_remove(struct connection_waiter *waiter);
/* Removes the call whose turn it is. The queue must not be empty. */
struct client_call *wait_queue_take(struct wait_queue *queue);

/* Looks again at which calls are stalled. Returns how many have shown that they would use a
 * connection, counting each at most once in USAGE_CHECK_MS. */
size_t wait_queue_count_ready(struct wait_queue *queue, int64_t now_ns);
