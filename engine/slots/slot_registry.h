/* The devices that have names, so that each stays one device across reloads. For one thread. A
 * zeroed registry is empty. */
#pragma once

#include "engine/slots/slot_queue.h"
#include "rpc/base/name_table.h"

struct slot_registry {
    struct list entries;
    struct name_table by_name;
};

/* The device of that name, made from `settings` if there is none. It is lent until the next sweep.
 * NULL when memory runs out. */
struct slot_queue *slot_registry_get(struct slot_registry *registry,
                                     const struct slot_queue_settings *settings);

/* The same, but NULL if there is none. */
struct slot_queue *slot_registry_find(struct slot_registry *registry, const char *name);

/* Forgets the devices that nothing else refers to, and on which nothing runs. */
void slot_registry_sweep(struct slot_registry *registry);

void slot_registry_fini(struct slot_registry *registry);
