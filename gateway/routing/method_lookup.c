#include "gateway/routing/method_lookup.h"

void method_lookup_add(struct method_lookup *self, size_t upstream) {
    if (self->has_known_types && self->count == METHOD_LOOKUP_UPSTREAMS)
        return;
    for (size_t i = 0; i < self->count; i++)
        if (self->upstreams[i] == upstream)
            return;
    if (!self->has_known_types && snapshot_has_types(self->snapshot, upstream)) {
        self->has_known_types = true;
        size_t displaced = self->upstreams[0];
        self->upstreams[0] = upstream;
        upstream = self->count ? displaced : upstream;
    }
    if (self->count < METHOD_LOOKUP_UPSTREAMS)
        self->upstreams[self->count++] = upstream;
}

static bool is_outage(enum rpc_code code) {
    return code == RPC_UNAVAILABLE || code == RPC_DEADLINE_EXCEEDED ||
           code == RPC_RESOURCE_EXHAUSTED;
}

/* Returns true if the current upstream had the method, and the owner has been told. */
static bool take_answer(struct method_lookup *self) {
    struct schema *schema = schema_retain(self->current.schema);
    if (is_outage(self->current.failure.code)) {
        status_fini(&self->outage);
        self->outage = status_take(&self->current.failure);
    }
    schema_lookup_fini(&self->current);
    const struct proto_method *method = NULL;
    if (schema)
        method = self->codec->find_method ? self->codec->find_method(schema->pool, self->request)
                                          : proto_pool_method(schema->pool, self->request->path);
    if (method)
        self->on_done(self, schema, method);
    schema_release(schema);
    return method != NULL;
}

static void ask_remaining(struct method_lookup *self) {
    while (self->next < self->count) {
        bool has_answer = schema_lookup_start(&self->current, self->snapshot->schemas, self->loop,
                                              self->upstreams[self->next++], self->request->path,
                                              NEVER, self->request->deadline_ns);
        if (!has_answer || take_answer(self))
            return;
    }
    self->on_done(self, NULL, NULL);
}

static void on_found(struct schema_lookup *current) {
    struct method_lookup *self = CONTAINER_OF(current, struct method_lookup, current);
    if (!take_answer(self))
        ask_remaining(self);
}

void method_lookup_start(struct method_lookup *self) {
    status_fini(&self->outage);
    self->current.on_found = on_found;
    self->next = 0;
    ask_remaining(self);
}

void method_lookup_fini(struct method_lookup *self) {
    schema_lookup_fini(&self->current);
    status_fini(&self->outage);
}
