#include "engine/memory/pin_set.h"

enum { PINNED_PERCENT = 70 };

/* What a pin set would add to one device's memory, in bytes. */
struct demand {
    size_t absent;   /* Replicas that do not exist yet. */
    size_t idle;     /* Idle replicas, which can no longer be evicted to make room. */
    size_t uncapped; /* An op's inputs that no other op has pinned. */
    size_t unkept;   /* Replicas that are not counted in the memory's `kept`. */
    size_t largest;  /* The largest buffer. */
};

void pin_set_add(struct pin_set *set, struct pin pin) {
    for (struct pin *old = set->pins; old < set->pins + set->count; old++) {
        if (old->object == pin.object && old->memory == pin.memory) {
            old->is_home |= pin.is_home;
            return;
        }
    }
    CHECK(set->count < set->capacity);
    pin.replica = replica_find(pin.object, pin.memory);
    pin.size = pin.replica ? pin.replica->size : pin.object->layout.size;
    set->pins[set->count++] = pin;
}

static bool is_capped(const struct pin_set *set, const struct pin *pin) {
    return set->is_for_op && pin->memory && !pin->is_output;
}

static bool is_kept(const struct pin *pin) {
    return pin->replica && pin->replica->is_kept;
}

static bool is_within_cap(const struct device_memory *memory, size_t capped, size_t more) {
    return more == 0 || capped == 0 || capped + more <= memory->limit * PINNED_PERCENT / 100;
}

static struct demand demand_on(const struct pin_set *set, const struct device_memory *memory) {
    struct demand demand = {0};
    for (const struct pin *pin = set->pins; pin < set->pins + set->count; pin++) {
        if (pin->memory != memory)
            continue;
        const struct replica *replica = pin->replica;
        size_t size = pin->size;
        demand.absent += replica ? 0 : size;
        demand.idle += replica && replica->idle_link.list ? size : 0;
        demand.uncapped += is_capped(set, pin) && !(replica && replica->op_pins) ? size : 0;
        demand.unkept += is_kept(pin) ? 0 : size;
        demand.largest = size_max(demand.largest, size);
    }
    return demand;
}

/* Memory that is neither pinned nor kept holds replaced values that other jobs will read. Those
 * jobs may be waiting for this job, so only a write, which has a timeout, waits for them. */
static bool may_be_freed(const struct pin_set *set, const struct device_memory *memory) {
    return memory->pinned || memory->reserved || memory->stalled.count || set->is_for_write;
}

static struct status check_device(const struct pin_set *set, const struct device_memory *memory,
                                  struct shortage *shortage) {
    struct demand demand = demand_on(set, memory);
    if (!memory_can_allocate(memory, demand.largest))
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "a tensor on %s has at most %zu bytes, and this one has %zu; "
                          "split it, or use a CPU device",
                          memory->name, memory->info->largest_buffer, demand.largest);
    size_t unevictable = memory->used - memory->idle + demand.idle;
    /* A write may be relying on the eviction of an idle replica for its unwritten values. */
    bool needs_room = demand.absent || (demand.idle && memory->unwritten);
    bool has_room = !needs_room || unevictable + demand.absent <= memory->limit;
    if (!has_room && !(may_be_freed(set, memory) && memory->kept + demand.unkept <= memory->limit))
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "%s has no room for %zu bytes: %zu of its %zu cannot be evicted "
                          "(devices.%s.memory)",
                          memory->name, demand.absent, unevictable, memory->limit, memory->name);
    if (!has_room)
        shortage->room |= memory->bit;
    if (!is_within_cap(memory, memory->capped, demand.uncapped))
        shortage->cap |= memory->bit;
    return (struct status){0};
}

struct status pin_set_check(const struct pin_set *set, struct shortage *shortage) {
    struct status status = {0};
    *shortage = (struct shortage){0};
    uint64_t checked = 0;
    for (size_t i = 0; i < set->count && status.code == RPC_OK; i++) {
        const struct device_memory *memory = set->pins[i].memory;
        if (!memory || (checked & memory->bit))
            continue;
        checked |= memory->bit;
        status = check_device(set, memory, shortage);
    }
    return status;
}

bool pin_set_adds_to(const struct pin_set *set, struct shortage shortage) {
    for (const struct pin *pin = set->pins; pin < set->pins + set->count; pin++) {
        uint64_t bit = pin->memory && (pin->size || pin->object->loadable) ? pin->memory->bit : 0;
        if (((shortage.room & bit) && !is_kept(pin)) ||
            ((shortage.cap & bit) && is_capped(set, pin)))
            return true;
    }
    return false;
}

/* Adds the set's replicas in `memory` to the sums, except those that this pass has counted. */
static void count_once(const struct pin_set *set, const struct device_memory *memory, uint64_t pass,
                       size_t *unkept, size_t *capped) {
    for (const struct pin *pin = set->pins; pin < set->pins + set->count; pin++) {
        if (pin->memory != memory)
            continue;
        struct replica absent = {.size = pin->size};
        struct replica *replica = pin->replica ? pin->replica : &absent;
        *unkept += replica->room_pass == pass || is_kept(pin) ? 0 : replica->size;
        replica->room_pass = pass;
        if (is_capped(set, pin)) {
            *capped += replica->cap_pass == pass ? 0 : replica->size;
            replica->cap_pass = pass;
        }
    }
}

bool pin_set_fits_beside_older(struct store *store, const struct pin_set *set,
                               struct shortage shortage, uint64_t number) {
    uint64_t unchecked = shortage.room | shortage.cap;
    for (size_t i = 0; i < set->count; i++) {
        const struct device_memory *memory = set->pins[i].memory;
        if (!memory || !(unchecked & memory->bit))
            continue;
        unchecked &= ~memory->bit;
        uint64_t pass = ++store->pin_set_passes;
        size_t unkept = 0, capped = 0, own_capped = 0;
        LIST_EACH (link, &store->pin_sets) {
            const struct pin_set *older = CONTAINER_OF(link, struct pin_set, link);
            if (older->number >= number)
                break;
            count_once(older, memory, pass, &unkept, &capped);
        }
        count_once(set, memory, pass, &unkept, &own_capped);
        if (((shortage.room & memory->bit) && memory->kept + unkept > memory->limit) ||
            !is_within_cap(memory, capped, own_capped))
            return false;
    }
    return true;
}

static void hold_pin(const struct pin_set *set, const struct pin *pin) {
    replica_pin(pin->replica);
    if (is_capped(set, pin) && pin->replica->op_pins++ == 0)
        pin->memory->capped += pin->replica->size;
}

/* A write evicts only as its values arrive. */
static bool add_replica(const struct pin_set *set, struct pin *pin) {
    size_t unwritten = set->is_for_write ? pin->size : 0;
    if (pin->memory)
        store_make_room(pin->memory, pin->size - unwritten);
    if (!(pin->replica = replica_new(pin->object, pin->memory, pin->size)))
        return false;
    if (pin->memory)
        pin->memory->unwritten += pin->replica->unwritten = unwritten;
    pin->replica->is_output = pin->is_output;
    hold_pin(set, pin);
    return true;
}

bool pin_set_take(struct store *store, struct pin_set *set) {
    struct pin *end = set->pins + set->count;
    set->number = store->pin_sets_taken++;
    list_append(&store->pin_sets, &set->link);
    for (struct pin *pin = set->pins; pin < end; pin++)
        if (pin->replica) /* Pin existing replicas first, or making room could evict them. */
            hold_pin(set, pin);
    for (struct pin *pin = set->pins; pin < end; pin++) {
        if (!pin->replica && !add_replica(set, pin)) {
            pin_set_release(set);
            return false;
        }
        if (pin->is_home && !pin->object->home)
            pin->object->home = pin->replica;
    }
    return true;
}

void pin_set_release(struct pin_set *set) {
    for (struct pin *pin = set->pins; pin < set->pins + set->count; pin++) {
        if (!pin->replica)
            continue;
        if (is_capped(set, pin) && --pin->replica->op_pins == 0)
            pin->memory->capped -= pin->replica->size;
        pin->object->lock->has_freed_memory |= pin->memory != NULL;
        replica_unpin(pin->replica);
    }
    link_remove(&set->link);
    set->count = 0;
}
