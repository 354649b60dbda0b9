/* What one upstream serves: a linked pool, and which of its services are really there. Immutable
 * and reference-counted, so any thread may hold one while a newer one replaces it. */
#pragma once

#include "rpc/protobuf/pool.h"

#include <stdatomic.h>

struct schema_source;

struct schema {
    struct proto_pool *pool;
    atomic_size_t references;
    /* Its maker may set these two before sharing it. */
    struct schema *fallback;      /* A reference that keeps the pool's fallback alive; or NULL. */
    struct schema_source *source; /* Or NULL. See rpc/protobuf/schema_refresh.h. */
    size_t service_count;
    const struct proto_service *services[];
};

/* Takes a linked pool. `served` names its services, with a newline after each; absent text means
 * all of them. The caller has the only reference. NULL when memory runs out. */
struct schema *schema_new(struct proto_pool *pool, struct text served);

/* From a FileDescriptorSet, which must have no fault. `fallback` is as for proto_pool_new. */
MUST_USE struct status schema_from_set(struct text serialized, const struct proto_pool *fallback,
                                       struct schema **out);

/* Both accept NULL. */
struct schema *schema_retain(struct schema *schema);
void schema_release(struct schema *schema);
