/* What one upstream serves: a linked pool, and which of its services are really there. Immutable
 * and reference-counted, so any thread may hold one while a newer one replaces it. */
#pragma once

#include "rpc/protobuf/pool.h"

#include <stdatomic.h>

struct schema {
    struct proto_pool *pool;
    atomic_size_t references;
    size_t service_count;
    const struct proto_service *services[];
};

/* Takes an unlinked pool. `served` names its services, with a newline after each; absent text means
 * all of them. On success the caller has the only reference. */
MUST_USE struct status schema_new(struct proto_pool *pool, struct text served, struct schema **out);

/* From a FileDescriptorSet. `fallback` is as for proto_pool_new. */
MUST_USE struct status schema_from_set(struct text serialized, const struct proto_pool *fallback,
                                       struct schema **out);

/* Both accept NULL. */
struct schema *schema_retain(struct schema *schema);
void schema_release(struct schema *schema);
