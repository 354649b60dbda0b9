#include "engine/devices/failure.h"
#include "engine/scheduler/state.h"
#include "rpc/base/log.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_QUEUE_LIMIT = 1024 };

/* Tuning. */

static void tune(struct local_device *device) {
    const struct rack *rack = &device->engine->rack;
    struct device_tuning tuning = {.queue_limit = DEFAULT_QUEUE_LIMIT};
    for (size_t i = 0; i < rack->tuning_count; i++)
        if (strcmp(rack->tunings[i].name, device->name) == 0)
            tuning = rack->tunings[i];
    device->slot_count =
        size_min(tuning.slots ? tuning.slots : device->facts.slots, POOL_MOST_WORKERS);
    device->queue_limit = tuning.queue_limit;
    if (device->state == START_FAILED)
        device->state = START_NOT_YET;
    if (device->state == START_DONE)
        pool_grow(device->workers, device->slot_count);
    device_configure(device->slots,
                     &(struct device_settings){.name = device->name, .slots = device->slot_count});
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

void rack_tune(struct engine *engine, struct device_tuning *tunings, size_t count) {
    struct rack *rack = &engine->rack;
    free(rack->tunings);
    rack->tunings = tunings;
    rack->tuning_count = count;
    for (size_t i = 0; i < rack->kind_count; i++)
        if (rack->kinds[i].state == START_FAILED)
            rack->kinds[i].state = START_NOT_YET;
    for (size_t i = 0; i < rack->device_count; i++)
        tune(rack->devices[i]);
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
    engine_wake(engine, &engine->rack.waiters);
    engine_unlock(engine, NULL);
    status_fini(&status);
}

enum start_state rack_start(struct local_device *device) {
    return begin(&device->state, &device->failure, device->lane, &device->start);
}

/* Discovery. */

static void local_device_free(struct local_device *device) {
    pool_free(device->workers);
    pool_free(device->lane);
    device_release(device->slots);
    device->driver->close(device->facts.context);
    status_fini(&device->failure);
    free(device);
}

static struct local_device *local_device_new(const struct kind *kind,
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
        .lane = pool_new(&(struct pool_settings){"lane", 1, driver->enter, facts->context}),
        .start.run = start_device};
    snprintf(device->name, sizeof device->name, "%s:%zu", driver->kind, number);
    device->slots = device_new(&(struct device_settings){.name = device->name});
    if (device->workers && device->lane && device->slots)
        return device;
    local_device_free(device);
    return NULL;
}

/* Only this thread adds devices, so it may read their count without the lock. */
static void discover(struct task *task) {
    struct kind *kind = CONTAINER_OF(task, struct kind, discovery);
    struct engine *engine = kind->engine;
    struct rack *rack = &engine->rack;
    struct device_facts found[ENGINE_MOST_DEVICES];
    size_t count = size_min(ENGINE_MOST_DEVICES / 2, ENGINE_MOST_DEVICES - rack->device_count);
    struct status status = kind->driver->discover(rack->cpus, found, &count);
    struct local_device *devices[ENGINE_MOST_DEVICES];
    size_t made = 0;
    for (size_t i = 0; i < count && status.code == RPC_OK; i++)
        if ((devices[made] = local_device_new(kind, &found[i], i)))
            made++;
    if (made == 0 && status.code == RPC_OK)
        status = failure_of_memory(sizeof **devices);

    engine_lock(engine);
    for (size_t i = 0; i < made; i++) {
        devices[i]->index = rack->device_count;
        rack->devices[rack->device_count++] = devices[i];
        tune(devices[i]);
    }
    kind->state = made ? START_DONE : START_FAILED;
    kind->failure = status;
    engine_wake(engine, &rack->waiters);
    engine_unlock(engine, NULL);
}

enum start_state rack_discover(struct kind *kind) {
    return begin(&kind->state, &kind->failure, kind->engine->housekeeping, &kind->discovery);
}

void rack_init(struct engine *engine, const struct driver *const *drivers, size_t cpus) {
    struct rack *rack = &engine->rack;
    CHECK(drivers[0]->is_host);
    rack->cpus = cpus;
    for (; *drivers; drivers++) {
        CHECK(rack->kind_count < RACK_MOST_KINDS);
        rack->kinds[rack->kind_count++] =
            (struct kind){.engine = engine, .driver = *drivers, .discovery.run = discover};
    }
}

void rack_stop(struct engine *engine) {
    for (size_t i = 0; i < engine->rack.device_count; i++) {
        pool_stop(engine->rack.devices[i]->workers);
        pool_stop(engine->rack.devices[i]->lane);
    }
}

void rack_fini(struct engine *engine) {
    struct rack *rack = &engine->rack;
    for (size_t i = 0; i < rack->device_count; i++) {
        const struct local_device *device = rack->devices[i];
        CHECK(queue_length(&device->waiting) == 0 && device_load(device->slots).running == 0);
        CHECK(device->memory.used == 0 && device->memory.pinned == 0); /* Rule L13. */
        local_device_free(rack->devices[i]);
    }
    for (size_t i = 0; i < rack->kind_count; i++)
        status_fini(&rack->kinds[i].failure);
    free(rack->tunings);
}
