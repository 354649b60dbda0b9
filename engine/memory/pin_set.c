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

void pin_set_add(struct pin_set *pin_set, struct pin pin) {
    for (size_t i = 0; i < pin_set->count; i++) {
        if (pin_set->pins[i].object == pin.object && pin_set->pins[i].device == pin.device) {
            pin_set->pins[i].is_home |= pin.is_home;
            return;
        }
    }
    CHECK(pin_set->count < LENGTH(pin_set->pins));
    pin_set->pins[pin_set->count++] = pin;
}

static bool is_capped(const struct pin_set *pin_set, const struct pin *pin) {
    return pin_set->is_for_op && pin->device && !pin->is_output;
}

static bool is_kept(const struct pin *pin) {
    return pin->replica && pin->replica->is_kept;
}

static bool is_within_cap(const struct device_memory *memory, size_t capped, size_t more) {
    return more == 0 || capped == 0 || capped + more <= memory->limit * PINNED_PERCENT / 100;
}

/* Checking. */

static struct demand demand_on(const struct pin_set *pin_set, const struct local_device *device) {
    struct demand demand = {0};
    for (const struct pin *pin = pin_set->pins; pin < pin_set->pins + pin_set->count; pin++) {
        if (pin->device != device)
            continue;
        const struct replica *replica = pin->replica;
        size_t size = pin->object->layout.size;
        demand.absent += replica ? 0 : size;
        demand.rescued += replica && replica->idle_link.list ? size : 0;
        demand.uncapped += is_capped(pin_set, pin) && !(replica && replica->op_pins) ? size : 0;
        demand.unkept += is_kept(pin) ? 0 : size;
        demand.largest = size_max(demand.largest, size);
    }
    return demand;
}

/* Memory that is neither pinned nor kept belongs to replaced values that other jobs are to read.
 * Those jobs may be waiting for this one, so only a write, which has a time limit, waits for them.
 */
static bool may_be_freed(const struct pin_set *pin_set, const struct local_device *device) {
    return device->memory.pinned || device->memory.reserved || device->stalled.count ||
           pin_set->is_for_write;
}

static struct status weigh(const struct pin_set *pin_set, const struct local_device *device,
                           struct shortage *shortage) {
    const struct device_memory *memory = &device->memory;
    struct demand demand = demand_on(pin_set, device);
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
        !(may_be_freed(pin_set, device) && memory->kept + demand.unkept <= memory->limit))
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

struct status pin_set_check(struct pin_set *pin_set, struct shortage *shortage) {
    for (size_t i = 0; i < pin_set->count; i++)
        pin_set->pins[i].replica = replica_find(pin_set->pins[i].object, pin_set->pins[i].device);
    struct status status = {0};
    *shortage = (struct shortage){0};
    uint64_t weighed = 0;
    for (size_t i = 0; i < pin_set->count && status.code == RPC_OK; i++) {
        const struct local_device *device = pin_set->pins[i].device;
        if (!device || (weighed & local_device_bit(device)))
            continue;
        weighed |= local_device_bit(device);
        status = weigh(pin_set, device, shortage);
    }
    return status;
}

bool pin_set_adds_to(const struct pin_set *pin_set, struct shortage shortage) {
    for (const struct pin *pin = pin_set->pins; pin < pin_set->pins + pin_set->count; pin++) {
        uint64_t bit = pin->device && pin->object->layout.size ? local_device_bit(pin->device) : 0;
        if (((shortage.room & bit) && !is_kept(pin)) ||
            ((shortage.cap & bit) && is_capped(pin_set, pin)))
            return true;
    }
    return false;
}

/* Adds what a claim has on the device to the sums, except replicas that this pass has counted. */
static void count_once(const struct pin_set *pin_set, const struct local_device *device,
                       uint64_t pass, size_t *unkept, size_t *capped) {
    for (const struct pin *pin = pin_set->pins; pin < pin_set->pins + pin_set->count; pin++) {
        if (pin->device != device)
            continue;
        struct replica absent = {.size = pin->object->layout.size};
        struct replica *replica = pin->replica ? pin->replica : &absent;
        *unkept += replica->room_pass == pass || is_kept(pin) ? 0 : replica->size;
        replica->room_pass = pass;
        if (is_capped(pin_set, pin)) {
            *capped += replica->cap_pass == pass ? 0 : replica->size;
            replica->cap_pass = pass;
        }
    }
}

bool pin_set_fits_beside_older(struct engine *engine, const struct pin_set *pin_set,
                               struct shortage shortage, uint64_t number) {
    for (size_t i = 0; i < engine->device_set.device_count; i++) {
        const struct local_device *device = engine->device_set.devices[i];
        if (!((shortage.room | shortage.cap) & local_device_bit(device)))
            continue;
        uint64_t pass = ++engine->pin_set_passes;
        size_t unkept = 0, capped = 0, own_capped = 0;
        LIST_EACH (link, &engine->pin_sets) {
            const struct pin_set *older = CONTAINER_OF(link, struct pin_set, link);
            if (older->number >= number)
                break;
            count_once(older, device, pass, &unkept, &capped);
        }
        count_once(pin_set, device, pass, &unkept, &own_capped);
        if (((shortage.room & local_device_bit(device)) &&
             device->memory.kept + unkept > device->memory.limit) ||
            !is_within_cap(&device->memory, capped, own_capped))
            return false;
    }
    return true;
}

/* Taking and releasing. */

static void hold_pin(const struct pin_set *pin_set, const struct pin *pin) {
    replica_pin(pin->replica);
    if (is_capped(pin_set, pin) && pin->replica->op_pins++ == 0)
        pin->device->memory.capped += pin->replica->size;
}

bool pin_set_take(struct engine *engine, struct pin_set *pin_set) {
    struct pin *end = pin_set->pins + pin_set->count;
    pin_set->number = engine->pin_sets_taken++;
    list_append(&engine->pin_sets, &pin_set->link);
    for (struct pin *pin = pin_set->pins; pin < end; pin++)
        if (pin->replica) /* These first, or making room could evict them. */
            hold_pin(pin_set, pin);
    for (struct pin *pin = pin_set->pins; pin < end; pin++) {
        if (!pin->replica &&
            (pin->replica = replica_new(pin->object, pin->device, pin_set->is_for_write))) {
            pin->replica->is_output = pin->is_output;
            hold_pin(pin_set, pin);
        }
        if (!pin->replica) {
            pin_set_release(engine, pin_set);
            return false;
        }
        if (pin->is_home && !pin->object->home)
            pin->object->home = pin->replica;
    }
    return true;
}

void pin_set_release(struct engine *engine, struct pin_set *pin_set) {
    for (struct pin *pin = pin_set->pins; pin < pin_set->pins + pin_set->count; pin++) {
        if (!pin->replica)
            continue;
        if (is_capped(pin_set, pin) && --pin->replica->op_pins == 0)
            pin->device->memory.capped -= pin->replica->size;
        engine->has_freed_memory |= pin->device != NULL;
        replica_unpin(engine, pin->replica);
    }
    link_remove(&pin_set->link);
    pin_set->count = 0;
}
