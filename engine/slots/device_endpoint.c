#include "engine/slots/device_endpoint.h"

#include "rpc/base/name_table.h"

#include <stdlib.h>

static void device_endpoint_free(struct endpoint *endpoint) {
    slot_queue_release(device_endpoint_slots(endpoint));
    free(CONTAINER_OF(endpoint, struct device_endpoint, endpoint));
}

struct endpoint *device_endpoint_new(const char *upstream_name, const char *shard, const char *name,
                                     struct slot_queue *queue) {
    struct device_endpoint *self = malloc(sizeof *self);
    if (!self || !endpoint_init(&self->endpoint, upstream_name, shard, name)) {
        free(self);
        return NULL;
    }
    self->queue = queue ? slot_queue_retain(queue) : NULL;
    self->endpoint.needs_slot = queue != NULL;
    self->endpoint.free = device_endpoint_free;
    return &self->endpoint;
}

/* Returns the first entry that has the same queue as `entry`, or NULL when memory runs out. */
static struct endpoint_entry *find_or_add(struct name_table *by_queue,
                                          struct endpoint_entry *entry) {
    struct text key =
        NAME_OF_POINTER(CONTAINER_OF(entry->endpoint, struct device_endpoint, endpoint)->queue);
    struct endpoint_entry *first = name_table_find(by_queue, key);
    return first ? first : name_table_add(by_queue, key, entry) ? entry : NULL;
}

bool endpoint_set_index_devices(struct endpoint_set *set) {
    struct name_table in_set = {0}, in_shard = {0};
    size_t i = 0;
    for (struct endpoint_entry *shard = set->entries; i < set->count; i++) {
        struct endpoint_entry *entry = &set->entries[i];
        if (endpoint_set_begins_shard(set, i)) {
            shard = entry;
            name_table_fini(&in_shard);
        }
        const struct endpoint_entry *first = find_or_add(&in_set, entry);
        const struct endpoint_entry *first_in_shard = find_or_add(&in_shard, entry);
        if (!first || !first_in_shard)
            break;
        entry->device_index = (size_t)(first - set->entries);
        entry->shard_device_index = (size_t)(first_in_shard - shard);
    }
    name_table_fini(&in_set);
    name_table_fini(&in_shard);
    return i == set->count;
}
