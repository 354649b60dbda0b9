/* Chooses a job's device. Of the devices that the job allows, the one that holds most of its
 * inputs' bytes wins, and then the one with the fewest jobs for each slot. A loadable also spreads
 * to a device that has free memory for it, once that saves more than one job for each slot. */
#include "engine/scheduler/device_set.h"
#include "rpc/base/string.h"

struct rating {
    bool can_run;
    size_t resident_bytes;
    double load;
};

static bool is_eligible(const struct local_device *device,
                        const struct placement_request *request) {
    if (request->name.length)
        return text_equals_ignoring_case(request->name, text_of(device->name)) ||
               text_equals_ignoring_case(request->name, text_of(device->driver->kind));
    return device->driver->is_host || !(request->wants_host || device->info.is_emulated);
}

static struct rating rating_of(const struct local_device *device,
                               const struct placement_request *request) {
    size_t jobs = queue_length(&device->waiting) + slot_queue_load(device->slots).running;
    struct rating rating = {.can_run = device->start.state != START_FAILED &&
                                       memory_can_allocate(&device->memory, request->output_size),
                            .load = (double)jobs / (double)device->slot_count};
    for (size_t i = 0; i < request->input_count; i++) {
        const struct object *input = request->inputs[i];
        rating.can_run &= input->layout.size <= device->memory.limit &&
                          memory_can_allocate(&device->memory, input->layout.size);
        bool is_resident = replica_find(input, &device->memory) != NULL;
        bool may_spread = input->loadable && !is_resident && input->replicas.length &&
                          device->memory.used + input->layout.size <= device->memory.limit;
        if (is_resident || may_spread)
            rating.resident_bytes += input->layout.size;
        rating.load += may_spread;
    }
    return rating;
}

static bool is_better(struct rating a, struct rating b) {
    if (a.can_run != b.can_run)
        return a.can_run;
    return a.resident_bytes != b.resident_bytes ? a.resident_bytes > b.resident_bytes
                                                : a.load < b.load;
}

static struct status no_such_device(const struct device_set *set, struct text name) {
    struct string names = {0};
    for (size_t i = 0; i < set->device_count; i++)
        string_printf(&names, "%s%s", i ? ", " : "", set->devices[i]->name);
    struct status status =
        status_new(RPC_INVALID_ARGUMENT, "there is no device \"%.*s\"; there are %s",
                   TEXT_ARGS(name), string_text(&names).data);
    string_fini(&names);
    return status;
}

static struct driver_state *find_driver(struct device_set *set, struct text name) {
    struct text kind = text_split(&name, ':');
    for (size_t i = 0; i < set->driver_count; i++)
        if (text_equals_ignoring_case(kind, text_of(set->drivers[i].driver->kind)))
            return &set->drivers[i];
    return NULL;
}

struct status device_set_place(struct device_set *set, const struct placement_request *request,
                               struct local_device **out) {
    struct driver_state *driver = request->name.length ? find_driver(set, request->name) : NULL;
    *out = NULL;
    if (driver && device_set_discover(driver) != START_DONE)
        return status_copy(&driver->discovery.failure);
    struct rating best = {0};
    for (size_t i = 0; i < set->device_count; i++) {
        if (!is_eligible(set->devices[i], request))
            continue;
        struct rating rating = rating_of(set->devices[i], request);
        if (!*out || is_better(rating, best)) {
            *out = set->devices[i];
            best = rating;
        }
    }
    if (!*out)
        return no_such_device(set, request->name);
    /* Accelerators are discovered only once the known devices are full. */
    if (!driver && !request->wants_host && best.load >= 1)
        for (size_t i = 0; i < set->driver_count; i++)
            device_set_discover(&set->drivers[i]);
    return (struct status){0};
}

struct device_memory *device_set_roomiest_host(const struct device_set *set) {
    struct device_memory *best = &set->devices[0]->memory;
    for (size_t i = 1; i < set->device_count && set->devices[i]->driver->is_host; i++)
        if (memory_room(&set->devices[i]->memory) > memory_room(best))
            best = &set->devices[i]->memory;
    return best;
}
