#include "engine/slots/worker.h"

#include <stdlib.h>

static void worker_free(struct backend *backend) {
    device_release(worker_device(backend));
    free(CONTAINER_OF(backend, struct worker, backend));
}

struct backend *worker_new(const char *upstream, const char *name, struct device *device) {
    struct worker *worker = malloc(sizeof *worker);
    if (!worker || !backend_init(&worker->backend, upstream, name)) {
        free(worker);
        return NULL;
    }
    worker->device = device ? device_retain(device) : NULL;
    worker->backend.needs_slot = device != NULL;
    worker->backend.free = worker_free;
    return &worker->backend;
}
