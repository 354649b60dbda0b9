#include "engine/slots/worker.h"

#include <stdlib.h>

static void worker_free(struct endpoint *endpoint) {
    device_release(worker_device(endpoint));
    free(CONTAINER_OF(endpoint, struct worker, endpoint));
}

struct endpoint *worker_new(const char *upstream_name, const char *name, struct device *device) {
    struct worker *worker = malloc(sizeof *worker);
    if (!worker || !endpoint_init(&worker->endpoint, upstream_name, name)) {
        free(worker);
        return NULL;
    }
    worker->device = device ? device_retain(device) : NULL;
    worker->endpoint.needs_slot = device != NULL;
    worker->endpoint.free = worker_free;
    return &worker->endpoint;
}
