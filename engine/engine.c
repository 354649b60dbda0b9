#include "engine/engine.h"

#include "engine/devices/failure.h"
#include "engine/scheduler/schedule.h"

#include <stdlib.h>
#include <sys/random.h>

enum { MAX_PRIORITY_WORKERS = 2, MAX_JSON_WORKERS = 8, REPORTS_PER_LOCK = 64 };

struct engine_update {
    struct engine *engine;
    struct device_tuning *tunings;
    size_t tuning_count;
    struct file_set *files;
    struct repository *models;
};

const struct driver *const engine_drivers[] = {&cpu_driver, &opencl_driver, NULL};

struct engine *engine_new(const struct driver *const *drivers, size_t cpus) {
    /* A slot is one thread, so OpenBLAS must not start its own. It reads this as it loads. */
    setenv("OPENBLAS_NUM_THREADS", "1", true); // NOLINT(concurrency-mt-unsafe): no threads yet.
    struct engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return NULL;
    pthread_mutex_init(&engine->lock.mutex, NULL);
    engine->lock.unlock = schedule_and_unlock;
    engine->store.lock = &engine->lock;
    engine->priority_pool = pool_new(&(struct pool_settings){
        .name = "urgent", .min_workers = size_min(cpus, MAX_PRIORITY_WORKERS)});
    engine->json_pool = pool_new(
        &(struct pool_settings){.name = "json", .min_workers = size_min(cpus, MAX_JSON_WORKERS)});
    engine->lock.housekeeping =
        pool_new(&(struct pool_settings){.name = "housekeeping", .min_workers = 1});
    device_set_init(&engine->device_set, &engine->store, drivers, cpus);
    if (engine->priority_pool && engine->json_pool && engine->lock.housekeeping &&
        getentropy(&engine->identity, sizeof engine->identity) == 0)
        return engine;
    engine_free(engine);
    return NULL;
}

void engine_stop(struct engine *engine) {
    if (!engine || !engine->priority_pool || !engine->json_pool || !engine->lock.housekeeping)
        return;
    pool_stop(engine->priority_pool);
    pool_stop(engine->json_pool);
    pool_stop(engine->lock.housekeeping); /* It adds devices, so it stops first. */
    device_set_stop(&engine->device_set);
}

void engine_free(struct engine *engine) {
    if (!engine)
        return;
    engine_stop(engine);
    repository_release(engine->models);
    file_set_free(&engine->store, engine->files);
    store_fini(&engine->store);
    device_set_fini(&engine->device_set);
    pool_free(engine->lock.housekeeping);
    pool_free(engine->json_pool);
    pool_free(engine->priority_pool);
    pthread_mutex_destroy(&engine->lock.mutex);
    free(engine);
}

bool engine_is_device_name(struct text name) {
    struct text kind = text_split(&name, ':');
    uint64_t index;
    for (const struct driver *const *driver = engine_drivers; *driver; driver++)
        if (text_equals(kind, text_of((*driver)->kind)))
            return text_to_number(name, ENGINE_MAX_DEVICES, &index);
    return false;
}

struct status engine_prepare(struct engine *engine, const struct engine_settings *settings,
                             struct engine_update **out) {
    struct engine_update *update = malloc(sizeof *update);
    if (!update)
        return failure_of_memory(sizeof *update);
    *update = (struct engine_update){engine, .tuning_count = settings->tuning_count};
    update->tunings = tunings_copy(settings->tunings, settings->tuning_count);
    struct status status = update->tunings ? file_set_new(&engine->store, settings->files,
                                                          settings->file_count, &update->files)
                                           : failure_of_memory(sizeof *update->tunings);
    struct repository *previous = engine_models(engine);
    if (status.code == RPC_OK && settings->models.folder)
        status = repository_new(&engine->lock, &settings->models, previous, &update->models);
    repository_release(previous);
    if (status.code == RPC_OK)
        *out = update;
    else
        engine_discard(update);
    return status;
}

void engine_commit(struct engine_update *update) {
    struct engine *engine = update->engine;
    engine_lock(&engine->lock);
    struct file_set *old = engine->files;
    device_set_tune(&engine->device_set, update->tunings, update->tuning_count);
    file_set_apply(&engine->store, update->files, old);
    engine->files = update->files;
    struct repository *old_models = engine->models;
    engine->models = update->models;
    engine_unlock(&engine->lock, NULL);
    repository_release(old_models);
    file_set_free(&engine->store, old);
    free(update);
}

void engine_discard(struct engine_update *update) {
    if (!update)
        return;
    file_set_free(&update->engine->store, update->files);
    repository_release(update->models);
    free(update->tunings);
    free(update);
}

struct repository *engine_models(struct engine *engine) {
    engine_lock(&engine->lock);
    struct repository *models = repository_retain(engine->models);
    engine_unlock(&engine->lock, NULL);
    return models;
}

/* Starts again if a reload or another rescan has replaced the repository meanwhile. */
struct status engine_rescan_model(struct engine *engine, struct text name) {
    struct status status = {0};
    for (bool is_current = false; !is_current && status.code == RPC_OK;) {
        struct repository *old = engine_models(engine), *rescanned = NULL;
        if (old)
            status = repository_rescan(&engine->lock, old, name, &rescanned);
        engine_lock(&engine->lock);
        is_current = status.code == RPC_OK && engine->models == old;
        if (is_current)
            engine->models = rescanned;
        engine_unlock(&engine->lock, NULL);
        repository_release(is_current ? old : rescanned);
        repository_release(old);
    }
    return status;
}

struct offload *engine_offload(struct engine *engine) {
    return pool_offload(engine->priority_pool);
}

struct offload *engine_conversions(struct engine *engine) {
    return pool_offload(engine->json_pool);
}

void engine_free_block(struct engine *engine, void *block, size_t size) {
    engine_lock_free_block(&engine->lock, block, size);
}

uint64_t engine_identity(const struct engine *engine) {
    return engine->identity;
}

void engine_seal_objects(struct engine *engine, bool is_sealed) {
    engine_lock(&engine->lock);
    engine->store.is_sealed = is_sealed;
    engine_unlock(&engine->lock, NULL);
}

void engine_set_slot_quotas(struct engine *engine, slot_quota_fn *choose, void *argument) {
    engine_lock(&engine->lock);
    slot_queues_set_quotas(choose, argument);
    engine_unlock(&engine->lock, NULL);
}

size_t engine_count_objects(struct engine *engine) {
    engine_lock(&engine->lock);
    size_t count = engine->store.names.length + (engine->models ? engine->models->count : 0);
    engine_unlock(&engine->lock, NULL);
    return count;
}

static int compare_reports(const void *left, const void *right) {
    return strcmp(((const struct object_report *)left)->name,
                  ((const struct object_report *)right)->name);
}

/* Also removes duplicates: a name that was deleted and added again is reported twice. */
static size_t sort_reports(struct object_report *reports, size_t count) {
    qsort(reports, count, sizeof *reports, compare_reports);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept && compare_reports(&reports[kept - 1], &reports[i]) == 0)
            status_fini(&reports[i].status);
        else
            reports[kept++] = reports[i];
    }
    return kept;
}

/* Reactors take the lock too, so it is held for a few names at a time. New names go to the end of
 * the store's list, so the first `capacity` names include all that exist throughout. */
static size_t report_names(struct engine *engine, struct object_report *reports, size_t capacity) {
    size_t filled = 0;
    struct name *cursor = NULL;
    do {
        size_t room = size_min(REPORTS_PER_LOCK, capacity - filled);
        memset(reports + filled, 0xff, room * sizeof *reports); /* Takes page faults unlocked. */
        engine_lock(&engine->lock);
        filled += store_report(&engine->store, &cursor, reports + filled, room);
        if (filled == capacity) {
            name_release(&engine->store, cursor);
            cursor = NULL;
        }
        engine_unlock(&engine->lock, NULL);
    } while (cursor);
    return sort_reports(reports, filled);
}

struct object_report *engine_list_objects(struct engine *engine, size_t *count) {
    struct repository *models = engine_models(engine);
    size_t capacity = engine_count_objects(engine), model_count = models ? models->count : 0;
    struct object_report *reports = calloc(capacity + model_count + 1, sizeof *reports);
    if (reports)
        *count = report_names(engine, reports, capacity);
    for (size_t i = 0; reports && i < model_count; i++)
        model_report(models->models[i], &reports[(*count)++]);
    repository_release(models);
    return reports;
}

struct status engine_delete(struct engine *engine, struct text name, struct object_report *out) {
    engine_lock(&engine->lock);
    struct status status = store_delete(&engine->store, name, out);
    engine_unlock(&engine->lock, NULL);
    return status;
}
