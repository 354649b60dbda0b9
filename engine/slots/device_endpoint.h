/* A backend, and the device that its calls need a slot of. Every backend is made here. */
#pragma once

#include "engine/slots/slot_queue.h"
#include "rpc/upstream/upstream.h"

struct device_endpoint {
    struct endpoint endpoint;
    struct slot_queue *queue; /* A reference, or NULL. */
};

/* As endpoint_init. Retains `device`, which may be NULL. NULL when memory runs out. */
struct endpoint *device_endpoint_new(const char *upstream_name, const char *name,
                                     struct slot_queue *queue);

static inline struct slot_queue *device_endpoint_slots(const struct endpoint *endpoint) {
    return CONTAINER_OF(endpoint, const struct device_endpoint, endpoint)->queue;
}

/* Sets the `device_index` of each entry. Returns false when memory runs out. */
MUST_USE bool endpoint_set_index_devices(struct endpoint_set *set);
