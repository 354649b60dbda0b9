#include "engine/devices/failure.h"
#include "engine/scheduler/state.h"
#include "rpc/base/log.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_QUEUE_LIMIT = 1024 };

/* Tuning. */

static void tune(struct local_device *device) {
    const struct device_set *device_set = &device->engine->device_set;
    struct device_tuning tuning = {.queue_limit = DEFAULT_QUEUE_LIMIT};
    for (size_t i = 0; i < device_set->tuning_count; i++)
        if (strcmp(device_set->tunings[i].name, device->name) == 0)
            tuning = device_set->tunings[i];
    device->slot_count =
        size_min(tuning.slots ? tuning.slots : device->facts.slots, POOL_MOST_WORKERS);
    device->queue_limit = tuning.queue_limit;
    if (device->state == START_FAILED)
        device->state = START_NOT_YET;
    if (device->state == START_DONE)
        pool_grow(device->workers, device->slot_count);
    slot_queue_configure(device->slots, &(struct slot_queue_settings){.name = device->name,
                                                                      .slots = device->slot_count});
    memory_set_limit(device, tuning.memory ? tuning.memory : device->facts.memory);
}

struct device_tuning *tunings_copy(const struct device_tuning *tunings, size_t count) {
    struct device_tuning *copies = calloc(count + 1, sizeof *copies + DEVICE_NAME_SIZE);
    for (size_t i = 0; copies && i < count; i++) {
        char *name = (char *)(copies + count) + i * DEVICE_NAME_SIZE;
        snprintf(name, DEVICE_NAME_SIZE, "%s", tunings[i].name);
        copies[i] = tunings[i];
        copies[i].name = name;
    }
    return copies;
}

void device_set_tune(struct engine *engine, struct device_tuning *tunings, size_t count) {
    struct device_set *device_set = &engine->device_set;
    free(device_set->tunings);
    device_set->tunings = tunings;
    device_set->tuning_count = count;
    for (size_t i = 0; i < device_set->kind_count; i++)
        if (device_set->kinds[i].state == START_FAILED)
            device_set->kinds[i].state = START_NOT_YET;
    for (size_t i = 0; i < device_set->device_count; i++)
        tune(device_set->devices[i]);
}

/* Starting. */

static enum start_state begin(enum start_state *state, struct status *failure, struct pool *pool,
                              struct task *task) {
    if (*state != START_NOT_YET)
        return *state;
    status_fini(failure);
    if (pool_submit(pool, task))
        return *state = START_UNDER_WAY;
    *failure = failure_of_thread();
    return *state = START_FAILED;
}

static void start_device(struct task *task) {
    struct local_device *device = CONTAINER_OF(task, struct local_device, start);
    struct engine *engine = device->engine;
    engine_lock(engine);
    size_t slot_count = device->slot_count;
    engine_unlock(engine, NULL);

    struct status status = device->driver->start(device->facts.context);
    if (status.code == RPC_OK)
        status = driver_test(device->driver, device->facts.context);
    if (status.code == RPC_OK) {
        pool_grow(device->workers, slot_count);
        status = pool_await(device->workers);
    }
    if (status.code != RPC_OK)
        log_line("%s cannot start: %s", device->name, status_message(&status).data);

    engine_lock(engine);
    device->state = status.code == RPC_OK ? START_DONE : START_FAILED;
    if (status.code == RPC_OK)
        pool_grow(device->workers, device->slot_count); /* A reload may have come meanwhile. */
    else
        device->failure = status_new(RPC_FAILED_PRECONDITION, "%s cannot start: %s", device->name,
                                     status_message(&status).data);
    engine_wake(engine, &engine->device_set.waiters);
    engine_unlock(engine, NULL);
    status_fini(&status);
}

enum start_state device_set_start(struct local_device *device) {
    return begin(&device->state, &device->failure, device->transfer_pool, &device->start);
}

/* Discovery. */

static void local_device_free(struct local_device *device) {
    pool_free(device->workers);
    pool_free(device->transfer_pool);
    slot_queue_release(device->slots);
    device->driver->close(device->facts.context);
    status_fini(&device->failure);
    free(device);
}

static struct local_device *local_device_new(const struct driver_state *kind,
                                             const struct device_facts *facts, size_t number) {
    const struct driver *driver = kind->driver;
    struct local_device *device = malloc(sizeof *device);
    if (!device) {
        driver->close(facts->context);
        return NULL;
    }
    *device = (struct local_device){
        .engine = kind->engine,
        .driver = driver,
        .facts = *facts,
        .workers = pool_new(&(struct pool_settings){"compute", 1, driver->enter, facts->context}),
        .transfer_pool =
            pool_new(&(struct pool_settings){"lane", 1, driver->enter, facts->context}),
        .start.run = start_device};
    snprintf(device->name, sizeof device->name, "%s:%zu", driver->kind, number);
    device->slots = slot_queue_new(&(struct slot_queue_settings){.name = device->name});
    if (device->workers && device->transfer_pool && device->slots)
        return device;
    local_device_free(device);
    return NULL;
}

/* Only this thread adds devices, so it may read their count without the lock. */
static void discover(struct task *task) {
    struct driver_state *kind = CONTAINER_OF(task, struct driver_state, discovery);
    struct engine *engine = kind->engine;
    struct device_set *device_set = &engine->device_set;
    struct device_facts found[ENGINE_MOST_DEVICES];
    size_t count =
        size_min(ENGINE_MOST_DEVICES / 2, ENGINE_MOST_DEVICES - device_set->device_count);
    struct status status = kind->driver->discover(device_set->cpus, found, &count);
    struct local_device *devices[ENGINE_MOST_DEVICES];
    size_t made = 0;
    for (size_t i = 0; i < count && status.code == RPC_OK; i++)
        if ((devices[made] = local_device_new(kind, &found[i], i)))
            made++;
    if (made == 0 && status.code == RPC_OK)
        status = failure_of_memory(sizeof **devices);

    engine_lock(engine);
    for (size_t i = 0; i < made; i++) {
        devices[i]->index = device_set->device_count;
        device_set->devices[device_set->device_count++] = devices[i];
        tune(devices[i]);
    }
    kind->state = made ? START_DONE : START_FAILED;
    kind->failure = status;
    engine_wake(engine, &device_set->waiters);
    engine_unlock(engine, NULL);
}

enum start_state device_set_discover(struct driver_state *kind) {
    return begin(&kind->state, &kind->failure, kind->engine->housekeeping, &kind->discovery);
}

void device_set_init(struct engine *engine, const struct driver *const *drivers, size_t cpus) {
    struct device_set *device_set = &engine->device_set;
    CHECK(drivers[0]->is_host);
    device_set->cpus = cpus;
    for (; *drivers; drivers++) {
        CHECK(device_set->kind_count < MOST_DRIVERS);
        device_set->kinds[device_set->kind_count++] =
            (struct driver_state){.engine = engine, .driver = *drivers, .discovery.run = discover};
    }
}

void device_set_stop(struct engine *engine) {
    for (size_t i = 0; i < engine->device_set.device_count; i++) {
        pool_stop(engine->device_set.devices[i]->workers);
        pool_stop(engine->device_set.devices[i]->transfer_pool);
    }
}

void device_set_fini(struct engine *engine) {
    struct device_set *device_set = &engine->device_set;
    for (size_t i = 0; i < device_set->device_count; i++) {
        const struct local_device *device = device_set->devices[i];
        CHECK(queue_length(&device->waiting) == 0 && slot_queue_load(device->slots).running == 0);
        CHECK(device->memory.used == 0 && device->memory.pinned == 0); /* Rule L13. */
        local_device_free(device_set->devices[i]);
    }
    for (size_t i = 0; i < device_set->kind_count; i++)
        status_fini(&device_set->kinds[i].failure);
    free(device_set->tunings);
}
