#include "gateway/plan.h"

#include <stdlib.h>

static struct device *add_device(struct plan *plan, const struct device_settings *settings) {
    return plan->devices[plan->device_count++] = device_new(settings);
}

/* Leaves `*out` NULL if no endpoint has a device. */
static bool seat_endpoints(struct plan *plan, const struct upstream_config *upstream,
                           struct seat **out) {
    size_t count = upstream->endpoints.count;
    struct seat *seats = arena_allocate(&plan->arena, count, sizeof *seats);
    if (!seats)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct endpoint_config *endpoint = &upstream->endpoints.at[i];
        struct device_settings own = upstream->own_devices;
        own.name = endpoint->address.text;
        if (endpoint->device)
            seats[i].device = plan->devices[endpoint->device - plan->config->devices.at];
        else if (own.slots)
            seats[i].device = add_device(plan, &own);
        else
            continue;
        if (!seats[i].device)
            return false;
        *out = seats;
    }
    seats_index(seats, count);
    return true;
}

static bool plan_init(struct plan *plan) {
    const struct config *config = plan->config;
    size_t most_devices = config->devices.count;
    for (size_t i = 0; i < config->upstreams.count; i++)
        most_devices += config->upstreams.at[i].endpoints.count;
    plan->devices = arena_allocate(&plan->arena, most_devices, sizeof(void *));
    plan->gates = arena_allocate(&plan->arena, config->routes.count, sizeof *plan->gates);
    struct seat **seats = arena_allocate(&plan->arena, config->upstreams.count, sizeof(void *));
    if (!plan->devices || !plan->gates || !seats)
        return false;

    for (size_t i = 0; i < config->devices.count; i++)
        if (!add_device(plan, &config->devices.at[i].settings))
            return false;
    for (size_t i = 0; i < config->upstreams.count; i++)
        if (!seat_endpoints(plan, &config->upstreams.at[i], &seats[i]))
            return false;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        plan->gates[i] = slot_gate_of(
            route->upstream == LOCAL_UPSTREAM ? NULL : seats[route->upstream], route->priority);
    }
    return route_table_init(&plan->routes, config->routes.at, config->routes.count);
}

struct plan *plan_new(const struct config *config) {
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return NULL;
    plan->config = config;
    if (plan_init(plan))
        return plan;
    plan_free(plan);
    return NULL;
}

void plan_free(struct plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->device_count; i++)
        device_free(plan->devices[i]);
    route_table_fini(&plan->routes);
    arena_fini(&plan->arena);
    free(plan);
}
