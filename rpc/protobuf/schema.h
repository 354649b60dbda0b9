/* A schema is one upstream's linked pool, with the list of services that it actually serves. It is
 * immutable and reference-counted, so any thread may hold it while a newer schema replaces it. */
#pragma once

#include "rpc/protobuf/pool.h"

#include <stdatomic.h>

struct schema_source;

struct schema {
    struct proto_pool *pool;
    atomic_size_t references;
    /* The creator may set these two fields before sharing the schema. */
    struct schema *fallback;      /* Optional. A reference that keeps the pool's fallback alive. */
    struct schema_source *source; /* Optional. See rpc/protobuf/schema_refresh.h. */
    size_t service_count;
    const struct proto_service *services[];
};

/* Takes ownership of a linked pool. `served` lists service names, each followed by a newline, or is
 * absent to mean all services. Returns the only reference, or NULL when memory runs out. */
struct schema *schema_new(struct proto_pool *pool, struct text served);

/* Loads a FileDescriptorSet, and fails on any error in it. For `fallback`, see proto_pool_new. */
MUST_USE struct status schema_from_set(struct text serialized, const struct proto_pool *fallback,
                                       struct schema **out);

/* Both accept NULL. */
struct schema *schema_retain(struct schema *schema);
void schema_release(struct schema *schema);
