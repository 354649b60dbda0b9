/* Chooses the clients to evict when the whole process is short of a resource.
 *
 * Clients belong to reactors, so this takes a round of posted tasks: every reactor scores its
 * clients, and the reactor with the top score evicts. One round runs at a time, and none runs while
 * there is enough of the resource. */
#pragma once

#include "gateway/server/connection.h"

#include <stdatomic.h>

/* The resource's owner embeds and zeroes this, and sets the callbacks, which run on reactors. */
struct overload {
    /* Returns the client's priority for eviction. A client that scores zero is never evicted. */
    uint64_t (*score)(struct connection *connection);
    /* Makes the client release about `amount`. Returns how much the client will release. */
    size_t (*evict)(struct connection *connection, size_t amount);
    /* Returns how much to free now. */
    size_t (*needed)(struct overload *overload);
    /* Runs after a round, once the evicted connections have closed. May trigger another round. */
    void (*on_round_over)(struct overload *overload, uint64_t top_score, size_t freed);

    /* The rest is private. */
    atomic_bool is_running, is_closed;
    atomic_size_t unscored_count;
    struct participant *participants;
    size_t count;
};

/* Returns false when memory runs out. */
MUST_USE bool overload_init(struct overload *overload, size_t reactor_count);
/* Call it after the reactors' loops have turned for the last time. Accepts a zeroed struct. */
void overload_fini(struct overload *overload);

/* Call it once for each reactor, before any round. `connections` is read only on `loop`. */
void overload_add_reactor(struct overload *overload, struct loop *loop, struct list *connections);

/* Starts a round, unless a round is running. Any thread may call it, from any callback. */
void overload_trigger(struct overload *overload);

/* Call it before the reactors stop. No round starts or continues afterwards. */
void overload_close(struct overload *overload);
