#include "rpc/protobuf/schema.h"

#include <stdlib.h>

struct status schema_new(struct proto_pool *pool, struct text served, struct schema **out) {
    struct status status = proto_pool_link(pool);
    size_t count = status.code == RPC_OK ? proto_pool_service_count(pool) : 0;
    struct schema *schema =
        status.code == RPC_OK ? calloc(1, sizeof *schema + count * sizeof(void *)) : NULL;
    if (!schema) {
        proto_pool_free(pool);
        return status.code == RPC_OK ? status_cannot_hold() : status;
    }
    schema->pool = pool;
    schema->references = 1;
    while (!served.data && schema->service_count < count) {
        schema->services[schema->service_count] =
            proto_pool_service_at(pool, schema->service_count);
        schema->service_count++;
    }
    while (served.length && schema->service_count < count) {
        const struct proto_service *service = proto_pool_service(pool, text_split(&served, '\n'));
        if (service)
            schema->services[schema->service_count++] = service;
    }
    *out = schema;
    return status;
}

struct status schema_from_set(struct text serialized, const struct proto_pool *fallback,
                              struct schema **out) {
    struct proto_pool *pool = proto_pool_new(fallback);
    if (!pool)
        return status_cannot_hold();
    struct status status = proto_pool_add_set(pool, serialized);
    if (status.code == RPC_OK)
        return schema_new(pool, (struct text){0}, out);
    proto_pool_free(pool);
    return status;
}

struct schema *schema_retain(struct schema *schema) {
    if (schema)
        atomic_fetch_add_explicit(&schema->references, 1, memory_order_relaxed);
    return schema;
}

void schema_release(struct schema *schema) {
    if (!schema || atomic_fetch_sub(&schema->references, 1) > 1)
        return;
    proto_pool_free(schema->pool);
    free(schema);
}
