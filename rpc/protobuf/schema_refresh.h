/* Asks for a newer schema, on behalf of a call that has met something which its schema lacks. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/protobuf/schema.h"
#include "rpc/protobuf/unknowns.h"

/* Its owner embeds it, zeroed but for `on_done`. It belongs to one loop. */
struct schema_refresh {
    void (*on_done)(struct schema_refresh *refresh); /* From the loop. */
    /* The result: a reference for the owner to take, or NULL. It may still lack the unknowns. */
    struct schema *newer;

    /* The rest is for the source. */
    void (*cancel)(struct schema_refresh *refresh); /* NULL unless it is waiting. */
    void *wait;
};

/* Embedded by whoever learns schemas by reflection. */
struct schema_source {
    bool (*refresh)(struct schema_refresh *refresh, const struct schema *schema,
                    const struct unknowns *unknowns, struct loop *loop,
                    const struct request *request);
};

/* Only for the call that `schema` was looked up for, which keeps its source alive. It waits a few
 * seconds at most, and gives up well before the request's deadline. True if the result is there at
 * once, and then on_done does not fire. */
static inline bool schema_refresh_start(struct schema_refresh *refresh, const struct schema *schema,
                                        const struct unknowns *unknowns, struct loop *loop,
                                        const struct request *request) {
    return !schema->source || unknowns_are_empty(unknowns) ||
           schema->source->refresh(refresh, schema, unknowns, loop, request);
}

/* Stops waiting, if it is; on_done does not fire. */
static inline void schema_refresh_cancel(struct schema_refresh *refresh) {
    if (refresh->cancel)
        refresh->cancel(refresh);
}
