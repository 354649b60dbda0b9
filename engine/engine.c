#include "engine/state.h"

#include <stdlib.h>
#include <sys/random.h>

enum { MOST_URGENT_WORKERS = 2, MOST_JSON_WORKERS = 8 };

const struct driver *const engine_drivers[] = {&cpu_driver, &opencl_driver, NULL};

struct engine *engine_new(const struct driver *const *drivers, size_t cpus) {
    /* A slot is one thread. OpenBLAS reads this as it loads, and would start its own. */
    setenv("OPENBLAS_NUM_THREADS", "1", true); // NOLINT(concurrency-mt-unsafe): there are none yet.
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    pthread_mutex_init(&engine->lock, NULL);
    engine->urgent = pool_new(&(struct pool_settings){
        .name = "urgent", .least_workers = size_min(cpus, MOST_URGENT_WORKERS)});
    engine->conversions = pool_new(&(struct pool_settings){
        .name = "json", .least_workers = size_min(cpus, MOST_JSON_WORKERS)});
    engine->housekeeping =
        pool_new(&(struct pool_settings){.name = "housekeeping", .least_workers = 1});
    rack_init(engine, drivers, cpus);
    if (engine->urgent && engine->conversions && engine->housekeeping &&
        getentropy(&engine->identity, sizeof engine->identity) == 0)
        return engine;
    engine_free(engine);
    return NULL;
}

void engine_stop(struct engine *engine) {
    if (!engine || !engine->urgent || !engine->conversions || !engine->housekeeping)
        return;
    pool_stop(engine->urgent);
    pool_stop(engine->conversions);
    pool_stop(engine->housekeeping); /* Before the devices, which it adds to. */
    rack_stop(engine);
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    engine_stop(engine);
    store_fini(engine);
    rack_fini(engine);
    pool_free(engine->housekeeping);
    pool_free(engine->conversions);
    pool_free(engine->urgent);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

bool engine_is_device_name(struct text name) {
    struct text kind = text_split(&name, ':');
    uint64_t index;
    for (const struct driver *const *driver = engine_drivers; *driver; driver++)
        if (text_equals(kind, text_of((*driver)->kind)))
            return text_to_number(name, ENGINE_MOST_DEVICES, &index);
    return false;
}

bool engine_configure(struct engine *engine, const struct engine_settings *settings) {
    engine_lock(engine);
    bool is_tuned = rack_tune(engine, settings->tunings, settings->tuning_count);
    bool has_files = store_set_files(engine, settings->files, settings->file_count);
    engine_unlock(engine, NULL);
    return is_tuned && has_files;
}

struct offload *engine_offload(struct engine *engine) {
    return pool_offload(engine->urgent);
}

struct offload *engine_conversions(struct engine *engine) {
    return pool_offload(engine->conversions);
}

uint64_t engine_identity(const struct engine *engine) {
    return engine->identity;
}

size_t engine_list_devices(struct engine *engine, struct device_report out[ENGINE_MOST_DEVICES]) {
    engine_lock(engine);
    size_t count = engine->rack.device_count;
    for (size_t i = 0; i < count; i++) {
        const struct local_device *device = engine->rack.devices[i];
        out[i] = (struct device_report){.name = device->name,
                                        .description = device->facts.description,
                                        .is_started = device->state == START_DONE,
                                        .slots = device->slot_count,
                                        .running = device_load(device->slots).running,
                                        .queued = device->waiting,
                                        .queue_limit = device->queue_limit,
                                        .waits = &device->waits,
                                        .memory_bytes = device->memory.limit,
                                        .used_bytes = device->memory.used,
                                        .pinned_bytes = device->memory.pinned};
    }
    engine_unlock(engine, NULL);
    return count;
}

struct object_report *engine_list_objects(struct engine *engine, size_t *count) {
    engine_lock(engine);
    *count = engine->store.count;
    struct object_report *reports = calloc(*count + 1, sizeof *reports);
    if (reports)
        store_report(engine, reports);
    engine_unlock(engine, NULL);
    return reports;
}

struct status engine_delete(struct engine *engine, struct text name, struct object_report *out) {
    struct object *object;
    engine_lock(engine);
    struct status status = store_find(engine, name, &object);
    if (status.code == RPC_OK) {
        object_report(object, out);
        store_unname(engine, object);
    }
    engine_unlock(engine, NULL);
    return status;
}
