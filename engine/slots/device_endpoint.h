/* An endpoint, and the slot queue of the device that serves it. Every endpoint is created here. */
#pragma once

#include "engine/slots/slot_queue.h"
#include "rpc/upstream/upstream.h"

struct device_endpoint {
    struct endpoint endpoint;
    struct slot_queue *queue; /* A reference, or NULL. */
};

/* Like endpoint_init. Retains `queue`, which may be NULL. Returns NULL when memory runs out. */
struct endpoint *device_endpoint_new(const char *upstream_name, const char *shard, const char *name,
                                     struct slot_queue *queue);

static inline struct slot_queue *device_endpoint_slots(const struct endpoint *endpoint) {
    return CONTAINER_OF(endpoint, const struct device_endpoint, endpoint)->queue;
}

/* Sets `device_index` and `shard_device_index` of each entry. Returns false when memory runs out.
 */
MUST_USE bool endpoint_set_index_devices(struct endpoint_set *set);
