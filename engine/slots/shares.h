/* How much each client holds of one resource, so that the client with the most is found at once.
 * A zeroed one is empty. It must not move, and its owner provides any lock. */
#pragma once

#include "rpc/base/list.h"
#include "rpc/loop/timer_heap.h"

struct shares {
    size_t count; /* Of shares. */

    /* The rest is private. */
    void *tree;              /* Of clients by id, for tsearch. */
    struct timer_node *heap; /* Of clients, keyed by their negated totals. */
};

/* Embedded by each holder. A zeroed one is in no set. */
struct share {
    struct link link; /* Among its client's shares, oldest first. */
    size_t amount;
};

/* `client` is from usage_client_id. When memory runs out, the share is left out. */
void shares_add(struct shares *shares, struct share *share, uintptr_t client, size_t amount);
/* Does nothing to a share that is in no set. */
void share_remove(struct share *share);

/* That client's shares, or NULL if it has none. */
const struct list *shares_of(const struct shares *shares, uintptr_t client);
/* The newest share of the client with the largest total, or NULL if there is none. */
struct share *shares_largest(const struct shares *shares);
