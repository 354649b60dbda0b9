/* The slot queues of named devices, so that each device keeps its queue across reloads. A registry
 * belongs to one thread, and starts zeroed. */
#pragma once

#include "engine/slots/slot_queue.h"
#include "rpc/base/name_table.h"

struct slot_registry {
    struct list entries;
    struct name_table by_name;
};

/* Returns the queue of that name, which is created from `settings` if there is none. The caller
 * borrows it until the next sweep. Returns NULL when memory runs out. */
struct slot_queue *slot_registry_get(struct slot_registry *registry,
                                     const struct slot_queue_settings *settings);

/* Like slot_registry_get, but returns NULL if there is no such queue. */
struct slot_queue *slot_registry_find(struct slot_registry *registry, const char *name);

/* Drops the queues that have no other reference and no slot in use. */
void slot_registry_sweep(struct slot_registry *registry);

void slot_registry_fini(struct slot_registry *registry);
