/* A backend, and the device that its calls need a slot of. Every backend is made here. */
#pragma once

#include "engine/slots/device.h"
#include "rpc/upstream/endpoint.h"

struct worker {
    struct endpoint endpoint;
    struct device *device; /* A reference, or NULL. */
};

/* As endpoint_init. Retains `device`, which may be NULL. NULL when memory runs out. */
struct endpoint *worker_new(const char *upstream_name, const char *name, struct device *device);

static inline struct device *worker_device(const struct endpoint *endpoint) {
    return CONTAINER_OF(endpoint, const struct worker, endpoint)->device;
}
