/* What all reactors share for one configuration: its routes, and its devices. Immutable, but for
 * the devices, which lock themselves. */
#pragma once

#include "engine/dispatch.h"
#include "gateway/routes.h"

struct plan {
    const struct config *config;
    struct route_table routes;
    struct slot_gate *gates; /* One for each route. Its `seats` is NULL if it needs no slots. */

    /* The rest is private. */
    struct device **devices;
    size_t device_count;
    struct arena arena;
};

/* Borrows `config`. NULL when memory runs out. */
struct plan *plan_new(const struct config *config);
/* Every device must be idle. */
void plan_free(struct plan *plan);
