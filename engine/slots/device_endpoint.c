#include "engine/slots/device_endpoint.h"

#include "rpc/base/name_table.h"

#include <stdlib.h>

static void device_endpoint_free(struct endpoint *endpoint) {
    slot_queue_release(device_endpoint_slots(endpoint));
    free(CONTAINER_OF(endpoint, struct device_endpoint, endpoint));
}

struct endpoint *device_endpoint_new(const char *upstream_name, const char *name,
                                     struct slot_queue *queue) {
    struct device_endpoint *self = malloc(sizeof *self);
    if (!self || !endpoint_init(&self->endpoint, upstream_name, name)) {
        free(self);
        return NULL;
    }
    self->queue = queue ? slot_queue_retain(queue) : NULL;
    self->endpoint.needs_slot = queue != NULL;
    self->endpoint.free = device_endpoint_free;
    return &self->endpoint;
}

bool endpoint_set_index_devices(struct endpoint_set *set) {
    struct name_table first_by_queue = {0};
    bool is_ok = true;
    for (size_t i = 0; i < set->count && is_ok; i++) {
        struct endpoint_entry *entry = &set->entries[i];
        struct text key =
            NAME_OF_POINTER(CONTAINER_OF(entry->endpoint, struct device_endpoint, endpoint)->queue);
        const struct endpoint_entry *first = name_table_find(&first_by_queue, key);
        entry->device_index = first ? first->device_index : i;
        is_ok = first || name_table_add(&first_by_queue, key, entry);
    }
    name_table_fini(&first_by_queue);
    return is_ok;
}
