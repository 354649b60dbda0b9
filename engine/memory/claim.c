#include "engine/devices/failure.h"
#include "engine/scheduler/state.h"

/* What a claim would add to one device's memory, in bytes. */
struct demand {
    size_t absent;   /* Not there yet. */
    size_t rescued;  /* There, but idle: it is no room for the rest. */
    size_t uncapped; /* Of an op's inputs, and not pinned by another op already. */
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

static bool is_capped(const struct claim *claim, const struct need *need) {
    return claim->is_for_op && need->device && !need->is_output;
}

static bool is_kept(const struct need *need) {
    return need->replica && need->replica->is_kept;
}

static bool is_within_cap(const struct memory *memory, size_t capped, size_t more) {
    return more == 0 || capped == 0 || capped + more <= memory->limit * PINNED_PERCENT / 100;
}

/* Checking. */

static struct demand demand_on(const struct claim *claim, const struct local_device *device) {
    struct demand demand = {0};
    for (const struct need *need = claim->needs; need < claim->needs + claim->count; need++) {
        if (need->device != device)
            continue;
        const struct replica *replica = need->replica;
        size_t size = need->object->layout.size;
        demand.absent += replica ? 0 : size;
        demand.rescued += replica && replica->idle_link.list ? size : 0;
        demand.uncapped += is_capped(claim, need) && !(replica && replica->op_pins) ? size : 0;
        demand.unkept += is_kept(need) ? 0 : size;
        demand.largest = size_max(demand.largest, size);
    }
    return demand;
}

/* Memory that is neither pinned nor kept belongs to replaced values that other jobs are to read.
 * Those jobs may be waiting for this one, so only a write, which has a time limit, waits for them.
 */
static bool may_be_freed(const struct claim *claim, const struct local_device *device) {
    return device->memory.pinned || device->memory.reserved || device->stalled.count ||
           claim->is_for_write;
}

static struct status weigh(const struct claim *claim, const struct local_device *device,
                           struct shortage *shortage) {
    const struct memory *memory = &device->memory;
    struct demand demand = demand_on(claim, device);
    if (!local_device_can_allocate(device, demand.largest))
        return status_new(
            RPC_RESOURCE_EXHAUSTED,
            "a tensor on %s has at most %zu bytes, and this one has %zu; split it, or "
            "use a CPU device",
            device->name, device->facts.largest_buffer, demand.largest);
    size_t immovable = memory->used - memory->idle + demand.rescued;
    /* An idle replica may be where a write is yet to put its values. */
    bool needs_room = demand.absent || (demand.rescued && memory->unwritten);
    bool has_room = !needs_room || immovable + demand.absent <= memory->limit;
    if (!has_room &&
        !(may_be_freed(claim, device) && memory->kept + demand.unkept <= memory->limit))
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "%s has no room for %zu bytes: %zu of its %zu cannot be evicted "
                          "(devices.%s.memory)",
                          device->name, demand.absent, immovable, memory->limit, device->name);
    if (!has_room)
        shortage->room |= local_device_bit(device);
    if (!is_within_cap(memory, memory->capped, demand.uncapped))
        shortage->cap |= local_device_bit(device);
    return (struct status){0};
}

struct status claim_check(struct claim *claim, struct shortage *shortage) {
    for (size_t i = 0; i < claim->count; i++)
        claim->needs[i].replica = replica_find(claim->needs[i].object, claim->needs[i].device);
    struct status status = {0};
    *shortage = (struct shortage){0};
    uint64_t weighed = 0;
    for (size_t i = 0; i < claim->count && status.code == RPC_OK; i++) {
        const struct local_device *device = claim->needs[i].device;
        if (!device || (weighed & local_device_bit(device)))
            continue;
        weighed |= local_device_bit(device);
        status = weigh(claim, device, shortage);
    }
    return status;
}

bool claim_adds_to(const struct claim *claim, struct shortage shortage) {
    for (const struct need *need = claim->needs; need < claim->needs + claim->count; need++) {
        uint64_t bit =
            need->device && need->object->layout.size ? local_device_bit(need->device) : 0;
        if (((shortage.room & bit) && !is_kept(need)) ||
            ((shortage.cap & bit) && is_capped(claim, need)))
            return true;
    }
    return false;
}

/* Adds what a claim has on the device to the sums, except replicas that this pass has counted. */
static void count_once(const struct claim *claim, const struct local_device *device, uint64_t pass,
                       size_t *unkept, size_t *capped) {
    for (const struct need *need = claim->needs; need < claim->needs + claim->count; need++) {
        if (need->device != device)
            continue;
        struct replica absent = {.size = need->object->layout.size};
        struct replica *replica = need->replica ? need->replica : &absent;
        *unkept += replica->room_pass == pass || is_kept(need) ? 0 : replica->size;
        replica->room_pass = pass;
        if (is_capped(claim, need)) {
            *capped += replica->cap_pass == pass ? 0 : replica->size;
            replica->cap_pass = pass;
        }
    }
}

bool claim_fits_beside_older(struct engine *engine, const struct claim *claim,
                             struct shortage shortage, uint64_t number) {
    for (size_t i = 0; i < engine->rack.device_count; i++) {
        const struct local_device *device = engine->rack.devices[i];
        if (!((shortage.room | shortage.cap) & local_device_bit(device)))
            continue;
        uint64_t pass = ++engine->claim_passes;
        size_t unkept = 0, capped = 0, own_capped = 0;
        LIST_EACH (link, &engine->claims) {
            const struct claim *older = CONTAINER_OF(link, struct claim, link);
            if (older->number >= number)
                break;
            count_once(older, device, pass, &unkept, &capped);
        }
        count_once(claim, device, pass, &unkept, &own_capped);
        if (((shortage.room & local_device_bit(device)) &&
             device->memory.kept + unkept > device->memory.limit) ||
            !is_within_cap(&device->memory, capped, own_capped))
            return false;
    }
    return true;
}

/* Taking and releasing. */

static void pin(const struct claim *claim, const struct need *need) {
    replica_pin(need->replica);
    if (is_capped(claim, need) && need->replica->op_pins++ == 0)
        need->device->memory.capped += need->replica->size;
}

bool claim_take(struct engine *engine, struct claim *claim) {
    struct need *end = claim->needs + claim->count;
    claim->number = engine->claims_taken++;
    list_append(&engine->claims, &claim->link);
    for (struct need *need = claim->needs; need < end; need++)
        if (need->replica) /* These first, or making room could evict them. */
            pin(claim, need);
    for (struct need *need = claim->needs; need < end; need++) {
        if (!need->replica &&
            (need->replica = replica_new(need->object, need->device, claim->is_for_write))) {
            need->replica->is_output = need->is_output;
            pin(claim, need);
        }
        if (!need->replica) {
            claim_release(engine, claim);
            return false;
        }
        if (need->is_home && !need->object->home)
            need->object->home = need->replica;
    }
    return true;
}

void claim_release(struct engine *engine, struct claim *claim) {
    for (struct need *need = claim->needs; need < claim->needs + claim->count; need++) {
        if (!need->replica)
            continue;
        if (is_capped(claim, need) && --need->replica->op_pins == 0)
            need->device->memory.capped -= need->replica->size;
        engine->has_freed_memory |= need->device != NULL;
        replica_unpin(engine, need->replica);
    }
    link_remove(&claim->link);
    claim->count = 0;
}
