/* Finds the client that must give way when the whole process is short of a resource.
 *
 * Clients belong to reactors, so this takes a round of posts. Every reactor weighs its clients, and
 * the reactor that has the heaviest evicts. One round runs at a time, and none while there is
 * enough of the resource. */
#pragma once

#include "gateway/server/connection.h"

struct shortage;

/* Embedded by the resource's owner. These run on reactors. */
struct shared_resource {
    /* How strong the case against a client is. Zero spares it. */
    uint64_t (*weigh)(struct connection *connection);
    /* Makes a client give up about `amount`, and returns how much it will. */
    size_t (*evict)(struct connection *connection, size_t amount);
    /* How much to free now. */
    size_t (*needed)(struct shared_resource *resource);
    /* After a round, once what it evicted has closed. `heaviest` is the greatest weight that it
     * found. It may raise the shortage again. */
    void (*on_round_over)(struct shared_resource *resource, uint64_t heaviest, size_t freed);
};

/* NULL when memory runs out. */
struct shortage *shortage_new(struct shared_resource *resource, size_t reactor_count);

/* Once for each reactor, before the first shortage_raise. `connections` is the reactor's own list,
 * which is read only on `loop`. */
void shortage_add_reactor(struct shortage *shortage, struct loop *loop, struct list *connections);

/* Starts a round, unless one is running. Any thread may call this, from any callback. */
void shortage_raise(struct shortage *shortage);

/* Before the reactors stop. No round starts or goes on afterwards. Accepts NULL. */
void shortage_close(struct shortage *shortage);
/* After the reactors' loops have turned for the last time. Accepts NULL. */
void shortage_free(struct shortage *shortage);
