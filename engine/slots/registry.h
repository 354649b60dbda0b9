/* The devices that have names, so that each stays one device across reloads. For one thread. A
 * zeroed registry is empty. */
#pragma once

#include "engine/slots/device.h"
#include "rpc/base/name_table.h"

struct registry {
    struct list entries;
    struct name_table by_name;
};

/* The device of that name, made from `settings` if there is none. It is lent until the next sweep.
 * NULL when memory runs out. */
struct device *registry_device(struct registry *registry, const struct device_settings *settings);

/* The same, but NULL if there is none. */
struct device *registry_find(struct registry *registry, const char *name);

/* Forgets the devices that nothing else refers to, and on which nothing runs. */
void registry_sweep(struct registry *registry);

void registry_fini(struct registry *registry);
