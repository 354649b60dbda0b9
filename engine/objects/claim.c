#include "engine/failure.h"
#include "engine/state.h"

/* What a claim would add to one device's memory, in bytes. */
struct demand {
    size_t absent;   /* Not there yet. */
    size_t rescued;  /* There, but idle: it is no room for the rest. */
    size_t unpinned; /* Of inputs, and not pinned by another job already. */
    size_t unkept;
    size_t largest; /* Of its replicas. */
};

void claim_add(struct claim *claim, struct need need) {
    for (size_t i = 0; i < claim->count; i++) {
        if (claim->needs[i].object == need.object && claim->needs[i].device == need.device) {
            claim->needs[i].is_home |= need.is_home;
            return;
        }
    }
    CHECK(claim->count < LENGTH(claim->needs));
    claim->needs[claim->count++] = need;
}

static struct demand demand_on(const struct claim *claim, const struct local_device *device) {
    struct demand demand = {0};
    for (const struct need *need = claim->needs; need < claim->needs + claim->count; need++) {
        if (need->device != device)
            continue;
        const struct replica *replica = need->replica;
        size_t size = need->object->layout.size;
        demand.absent += replica ? 0 : size;
        demand.rescued += replica && replica->idle_link.list ? size : 0;
        demand.unpinned += need->is_output || (replica && replica->pins) ? 0 : size;
        demand.unkept += replica && replica->is_kept ? 0 : size;
        demand.largest = size_max(demand.largest, size);
    }
    return demand;
}

/* Clears `may_go` if the claim has to wait for this device. */
static struct status weigh(const struct claim *claim, const struct local_device *device,
                           bool *may_go) {
    const struct memory *memory = &device->memory;
    struct demand demand = demand_on(claim, device);
    if (!local_device_can_allocate(device, demand.largest))
        return status_new(
            RPC_RESOURCE_EXHAUSTED,
            "a tensor on %s has at most %zu bytes, and this one has %zu; split it, or "
            "use a CPU device",
            device->name, device->facts.largest_buffer, demand.largest);
    size_t immovable = memory->used - memory->idle + demand.rescued;
    bool has_room = demand.absent == 0 || immovable + demand.absent <= memory->limit;
    bool may_get_room =
        (memory->pinned || memory->reserved) && memory->kept + demand.unkept <= memory->limit;
    if (!has_room && !may_get_room)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "%s has no room for %zu bytes: %zu of its %zu cannot be evicted "
                          "(devices.%s.memory)",
                          device->name, demand.absent, immovable, memory->limit, device->name);
    bool is_within_cap = demand.unpinned == 0 || memory->pinned == 0 ||
                         memory->pinned + demand.unpinned <= memory->limit * PINNED_PERCENT / 100;
    *may_go &= has_room && is_within_cap;
    return (struct status){0};
}

static struct status take(struct engine *engine, struct claim *claim) {
    struct need *end = claim->needs + claim->count;
    for (struct need *need = claim->needs; need < end; need++)
        if (need->replica) /* These first, or making room could evict them. */
            replica_pin(need->replica);
    for (struct need *need = claim->needs; need < end; need++) {
        if (!need->replica && (need->replica = replica_new(need->object, need->device))) {
            need->replica->is_output = need->is_output;
            replica_pin(need->replica);
        }
        if (!need->replica) {
            claim_release(engine, claim);
            return status_cannot_hold();
        }
        if (need->is_home && !need->object->home)
            need->object->home = need->replica;
    }
    return (struct status){0};
}

struct status claim_admit(struct engine *engine, struct claim *claim, bool *is_admitted) {
    for (size_t i = 0; i < claim->count; i++)
        claim->needs[i].replica = replica_find(claim->needs[i].object, claim->needs[i].device);
    struct status status = {0};
    bool may_go = true;
    uint64_t weighed = 0;
    for (size_t i = 0; i < claim->count && status.code == RPC_OK; i++) {
        const struct local_device *device = claim->needs[i].device;
        if (!device || (weighed >> device->index & 1))
            continue;
        weighed |= UINT64_C(1) << device->index;
        status = weigh(claim, device, &may_go);
    }
    if (status.code == RPC_OK && may_go)
        status = take(engine, claim);
    *is_admitted = status.code == RPC_OK && may_go;
    return status;
}

void claim_release(struct engine *engine, struct claim *claim) {
    for (size_t i = 0; i < claim->count; i++)
        if (claim->needs[i].replica)
            replica_unpin(engine, claim->needs[i].replica);
    claim->count = 0;
}
