#include "engine/slots/device_endpoint.h"

#include <stdlib.h>

static void device_endpoint_free(struct endpoint *endpoint) {
    slot_queue_release(device_endpoint_slots(endpoint));
    free(CONTAINER_OF(endpoint, struct device_endpoint, endpoint));
}

struct endpoint *device_endpoint_new(const char *upstream_name, const char *name,
                                     struct slot_queue *device) {
    struct device_endpoint *self = malloc(sizeof *self);
    if (!self || !endpoint_init(&self->endpoint, upstream_name, name)) {
        free(self);
        return NULL;
    }
    self->device = device ? slot_queue_retain(device) : NULL;
    self->endpoint.needs_slot = device != NULL;
    self->endpoint.free = device_endpoint_free;
    return &self->endpoint;
}
