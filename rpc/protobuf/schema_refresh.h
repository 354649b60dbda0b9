/* Requests a newer schema for a call that found a type, field or value that its schema lacks. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/protobuf/schema.h"
#include "rpc/protobuf/unknowns.h"

/* The owner embeds it, sets `on_done` and zeroes the rest. It belongs to one loop. */
struct schema_refresh {
    void (*on_done)(struct schema_refresh *refresh); /* Fires from the loop. */
    /* The result, if any: a reference that the owner takes. It may still lack the unknowns. */
    struct schema *newer;

    /* The rest is private to the schema_source. */
    void (*cancel)(struct schema_refresh *refresh); /* Set only while waiting. */
    void *wait;
};

/* Embedded by the cache that fetches schemas through server reflection. */
struct schema_source {
    bool (*refresh)(struct schema_refresh *refresh, const struct schema *schema,
                    const struct unknowns *unknowns, struct loop *loop,
                    const struct request *request);
};

/* Use it only for the call that looked `schema` up, because that call keeps the source alive. It
 * waits at most a few seconds, and gives up well before the request's deadline. Returns true if the
 * result is available at once, in which case on_done does not fire. */
static inline bool schema_refresh_start(struct schema_refresh *refresh, const struct schema *schema,
                                        const struct unknowns *unknowns, struct loop *loop,
                                        const struct request *request) {
    return !schema->source || unknowns_are_empty(unknowns) ||
           schema->source->refresh(refresh, schema, unknowns, loop, request);
}

/* Cancels the wait, if there is one. on_done does not fire. */
static inline void schema_refresh_cancel(struct schema_refresh *refresh) {
    if (refresh->cancel)
        refresh->cancel(refresh);
}
