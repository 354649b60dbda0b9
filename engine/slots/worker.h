/* A backend, and the device that its calls need a slot of. Every backend is made here. */
#pragma once

#include "engine/slots/device.h"
#include "rpc/upstream/backend.h"

struct worker {
    struct backend backend;
    struct device *device; /* A reference, or NULL. */
};

/* As backend_init. Retains `device`, which may be NULL. NULL when memory runs out. */
struct backend *worker_new(const char *upstream, const char *name, struct device *device);

static inline struct device *worker_device(const struct backend *backend) {
    return CONTAINER_OF(backend, const struct worker, backend)->device;
}
