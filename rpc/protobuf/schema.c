#include "rpc/protobuf/schema.h"

#include "rpc/base/name_table.h"

#include <stdlib.h>

/* Skips a name that is unknown or already listed. Returns false when memory runs out. */
static bool add_service(struct schema *schema, struct name_table *listed, struct text name) {
    const struct proto_service *service = proto_pool_service(schema->pool, name);
    if (!service || name_table_find(listed, name))
        return true;
    schema->services[schema->service_count++] = service;
    return name_table_add(listed, name, schema);
}

struct schema *schema_new(struct proto_pool *pool, struct text served) {
    size_t count = proto_pool_service_count(pool);
    struct schema *schema = calloc(1, sizeof *schema + count * sizeof(void *));
    if (!schema) {
        proto_pool_free(pool);
        return NULL;
    }
    schema->pool = pool;
    schema->references = 1;
    struct name_table listed = {0};
    bool has_memory = true;
    for (size_t i = 0; has_memory && !served.data && i < count; i++)
        has_memory = add_service(schema, &listed, proto_pool_service_at(pool, i)->full_name);
    while (has_memory && served.length)
        has_memory = add_service(schema, &listed, text_split(&served, '\n'));
    name_table_fini(&listed);
    if (has_memory)
        return schema;
    schema_release(schema);
    return NULL;
}

struct status schema_from_set(struct text serialized, const struct proto_pool *fallback,
                              struct schema **out) {
    struct proto_pool *pool = proto_pool_new(fallback);
    if (!pool)
        return status_no_memory();
    struct status status = proto_pool_add_set(pool, serialized);
    if (status.code == RPC_OK)
        status = proto_pool_link(pool);
    if (status.code != RPC_OK) {
        proto_pool_free(pool);
        return status;
    }
    *out = schema_new(pool, (struct text){0});
    return *out ? status : status_no_memory();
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
    schema_release(schema->fallback);
    free(schema);
}
