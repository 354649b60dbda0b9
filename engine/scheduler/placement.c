/* Which device gets a job: the one that it names; else where most of its inputs are; else the one
 * with the shortest queue for its slots. */
#include "engine/scheduler/state.h"
#include "rpc/base/string.h"

struct rating {
    bool is_able;
    size_t resident_bytes;
    double load;
};

static bool is_eligible(const struct local_device *device, const struct wish *wish) {
    if (wish->name.length)
        return text_equals_ignoring_case(wish->name, text_of(device->name)) ||
               text_equals_ignoring_case(wish->name, text_of(device->driver->kind));
    return device->driver->is_host || !(wish->wants_host || device->facts.is_emulated);
}

static struct rating rating_of(const struct local_device *device, const struct wish *wish) {
    size_t jobs = queue_length(&device->waiting) + device_load(device->slots).running;
    struct rating rating = {.is_able = device->state != START_FAILED &&
                                       local_device_can_allocate(device, wish->output_size),
                            .load = (double)jobs / (double)device->slot_count};
    for (size_t i = 0; i < wish->input_count; i++) {
        const struct object *input = wish->inputs[i];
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

static struct status no_such_device(const struct rack *rack, struct text name) {
    struct string names = {0};
    for (size_t i = 0; i < rack->device_count; i++)
        string_printf(&names, "%s%s", i ? ", " : "", rack->devices[i]->name);
    struct status status =
        status_new(RPC_INVALID_ARGUMENT, "there is no device \"%.*s\"; there are %s",
                   TEXT_ARGS(name), string_text(&names).data);
    string_fini(&names);
    return status;
}

static struct kind *kind_named(struct rack *rack, struct text name) {
    struct text kind = text_split(&name, ':');
    for (size_t i = 0; i < rack->kind_count; i++)
        if (text_equals_ignoring_case(kind, text_of(rack->kinds[i].driver->kind)))
            return &rack->kinds[i];
    return NULL;
}

struct status rack_place(struct engine *engine, const struct wish *wish,
                         struct local_device **out) {
    struct rack *rack = &engine->rack;
    struct kind *kind = wish->name.length ? kind_named(rack, wish->name) : NULL;
    *out = NULL;
    if (kind && rack_discover(kind) != START_DONE)
        return status_copy(&kind->failure);
    struct rating best = {0};
    for (size_t i = 0; i < rack->device_count; i++) {
        if (!is_eligible(rack->devices[i], wish))
            continue;
        struct rating rating = rating_of(rack->devices[i], wish);
        if (!*out || is_better(rating, best)) {
            *out = rack->devices[i];
            best = rating;
        }
    }
    if (!*out)
        return no_such_device(rack, wish->name);
    /* An accelerator that is not yet known could have won only now that the host is full. */
    if (!kind && !wish->wants_host && best.load >= 1)
        for (size_t i = 0; i < rack->kind_count; i++)
            rack_discover(&rack->kinds[i]);
    return (struct status){0};
}

static size_t room_of(const struct memory *memory) {
    return memory->limit - size_min(memory->limit, memory->used - memory->idle);
}

struct local_device *rack_roomiest_host(struct engine *engine) {
    const struct rack *rack = &engine->rack;
    struct local_device *best = rack->devices[0];
    for (size_t i = 1; i < rack->device_count && rack->devices[i]->driver->is_host; i++)
        if (room_of(&rack->devices[i]->memory) > room_of(&best->memory))
            best = rack->devices[i];
    return best;
}
