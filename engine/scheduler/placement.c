/* Which device gets a job: the one that it names; else where most of its inputs are; else the one
 * with the shortest queue for its slots. */
#include "engine/scheduler/state.h"
#include "rpc/base/string.h"

struct rating {
    bool is_able;
    size_t resident_bytes;
    double load;
};

static bool is_eligible(const struct local_device *device,
                        const struct placement_request *placement) {
    if (placement->name.length)
        return text_equals_ignoring_case(placement->name, text_of(device->name)) ||
               text_equals_ignoring_case(placement->name, text_of(device->driver->kind));
    return device->driver->is_host || !(placement->wants_host || device->facts.is_emulated);
}

static struct rating rating_of(const struct local_device *device,
                               const struct placement_request *placement) {
    size_t jobs = queue_length(&device->waiting) + slot_queue_load(device->slots).running;
    struct rating rating = {.is_able = device->state != START_FAILED &&
                                       local_device_can_allocate(device, placement->output_size),
                            .load = (double)jobs / (double)device->slot_count};
    for (size_t i = 0; i < placement->input_count; i++) {
        const struct object *input = placement->inputs[i];
        rating.is_able &= input->layout.size <= device->memory.limit &&
                          local_device_can_allocate(device, input->layout.size);
        if (replica_find(input, device))
            rating.resident_bytes += input->layout.size;
    }
    return rating;
}

static bool is_better(struct rating a, struct rating b) {
    if (a.is_able != b.is_able)
        return a.is_able;
    return a.resident_bytes != b.resident_bytes ? a.resident_bytes > b.resident_bytes
                                                : a.load < b.load;
}

static struct status no_such_device(const struct device_set *device_set, struct text name) {
    struct string names = {0};
    for (size_t i = 0; i < device_set->device_count; i++)
        string_printf(&names, "%s%s", i ? ", " : "", device_set->devices[i]->name);
    struct status status =
        status_new(RPC_INVALID_ARGUMENT, "there is no device \"%.*s\"; there are %s",
                   TEXT_ARGS(name), string_text(&names).data);
    string_fini(&names);
    return status;
}

static struct driver_state *kind_named(struct device_set *device_set, struct text name) {
    struct text kind = text_split(&name, ':');
    for (size_t i = 0; i < device_set->kind_count; i++)
        if (text_equals_ignoring_case(kind, text_of(device_set->kinds[i].driver->kind)))
            return &device_set->kinds[i];
    return NULL;
}

struct status device_set_place(struct engine *engine, const struct placement_request *placement,
                               struct local_device **out) {
    struct device_set *device_set = &engine->device_set;
    struct driver_state *kind =
        placement->name.length ? kind_named(device_set, placement->name) : NULL;
    *out = NULL;
    if (kind && device_set_discover(kind) != START_DONE)
        return status_copy(&kind->failure);
    struct rating best = {0};
    for (size_t i = 0; i < device_set->device_count; i++) {
        if (!is_eligible(device_set->devices[i], placement))
            continue;
        struct rating rating = rating_of(device_set->devices[i], placement);
        if (!*out || is_better(rating, best)) {
            *out = device_set->devices[i];
            best = rating;
        }
    }
    if (!*out)
        return no_such_device(device_set, placement->name);
    /* An accelerator that is not yet known could have won only now that the host is full. */
    if (!kind && !placement->wants_host && best.load >= 1)
        for (size_t i = 0; i < device_set->kind_count; i++)
            device_set_discover(&device_set->kinds[i]);
    return (struct status){0};
}

static size_t room_of(const struct device_memory *memory) {
    return memory->limit - size_min(memory->limit, memory->used - memory->idle);
}

struct local_device *device_set_roomiest_host(struct engine *engine) {
    const struct device_set *device_set = &engine->device_set;
    struct local_device *best = device_set->devices[0];
    for (size_t i = 1; i < device_set->device_count && device_set->devices[i]->driver->is_host; i++)
        if (room_of(&device_set->devices[i]->memory) > room_of(&best->memory))
            best = device_set->devices[i];
    return best;
}
