/* A backend, and the device that its calls need a slot of. Every backend is made here. */
#pragma once

#include "engine/slots/slot_queue.h"
#include "rpc/upstream/endpoint.h"

struct device_endpoint {
    struct endpoint endpoint;
    struct slot_queue *device; /* A reference, or NULL. */
};

/* As endpoint_init. Retains `device`, which may be NULL. NULL when memory runs out. */
struct endpoint *device_endpoint_new(const char *upstream_name, const char *name,
                                     struct slot_queue *device);

static inline struct slot_queue *device_endpoint_slots(const struct endpoint *endpoint) {
    return CONTAINER_OF(endpoint, const struct device_endpoint, endpoint)->device;
}
