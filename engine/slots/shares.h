/* Tracks how much of one resource each client holds, and finds the largest holder in constant time.
 * A zeroed struct is empty. It must not move, and its owner provides any lock. */
#pragma once

#include "rpc/base/list.h"
#include "rpc/loop/timer_heap.h"

struct shares {
    size_t count; /* The number of shares, over all clients. */

    /* The rest is private. */
    void *tree;              /* Clients by id, for tsearch. */
    struct timer_node *heap; /* Clients, keyed by their negated totals. */
};

/* Each holder embeds a share. A zeroed share is in no set. */
struct share {
    struct link link; /* In its client's list, oldest first. */
    size_t amount;
};

/* `client` is from queue_client_of. When memory runs out, the share is left out. */
void shares_add(struct shares *shares, struct share *share, uintptr_t client, size_t amount);
/* Does nothing to a share that is in no set. */
void share_remove(struct share *share);

/* Returns the client's shares, or NULL if it has none. */
const struct list *shares_of(const struct shares *shares, uintptr_t client);
/* Returns the newest share of the client with the largest total, or NULL if there is none. */
struct share *shares_largest(const struct shares *shares);
