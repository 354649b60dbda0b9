#include "gateway/routing/split.h"

#include <stdlib.h>

struct split {
    /* Aligned, because every call writes it and its neighbours should not suffer. */
    _Alignas(64) _Atomic uint64_t assigned;
    const struct route *variants;
};

struct split *split_new(const struct route *variants, const struct split *previous) {
    struct split *split = aligned_alloc(_Alignof(struct split), sizeof *split);
    if (split)
        *split = (struct split){previous ? atomic_load(&previous->assigned) : 0, variants};
    return split;
}

/* Each part takes evenly spaced turns, as in Bresenham's line algorithm, and the later parts divide
 * the turns that are left. Every run of `total_weight` turns gives each part exactly its weight.
 * Rounding to the nearest keeps a small part from taking the first turn. */
static size_t part_of_turn(const struct route_config *route, uint64_t turn) {
    uint64_t total = route->total_weight;
    turn %= total;
    for (size_t part = 0;; part++) {
        uint64_t weight = route->split.at[part].weight, owed = turn * weight + total / 2;
        uint64_t taken = owed / total;
        if ((owed + weight) / total > taken)
            return part;
        turn -= taken;
        total -= weight;
    }
}

const struct route *split_assign(const struct route *route, struct request *request) {
    uint64_t turn = atomic_fetch_add_explicit(&route->split->assigned, 1, memory_order_relaxed);
    const struct route *variant = &route->split->variants[part_of_turn(route->config, turn)];
    if (variant->hash != route->hash)
        route_set_keys(variant, request, NULL);
    return variant;
}

void split_assign_destination(struct destination *destination, struct request *request) {
    bool waits_for_ready = destination->target.wait_for_ready;
    *destination = destination_of_route(destination->router,
                                        split_assign(destination->route, request), request);
    destination->target.wait_for_ready = waits_for_ready;
}
