#include "engine/scheduler/device_set.h"

#include "engine/devices/failure.h"
#include "rpc/base/log.h"

#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_QUEUE_LIMIT = 1024 };

static void tune(struct local_device *device) {
    const struct device_set *set = device->set;
    struct device_tuning tuning = {.queue_limit = DEFAULT_QUEUE_LIMIT};
    for (size_t i = 0; i < set->tuning_count; i++)
        if (strcmp(set->tunings[i].name, device->name) == 0)
            tuning = set->tunings[i];
    device->slot_count =
        size_min(tuning.slots ? tuning.slots : device->info.slots, POOL_MAX_WORKERS);
    device->queue_limit = tuning.queue_limit;
    if (device->start.state == START_FAILED)
        device->start.state = START_NOT_YET;
    if (device->start.state == START_DONE)
        pool_grow(device->workers, device->slot_count);
    slot_queue_configure(device->slots, &(struct slot_queue_settings){.name = device->name,
                                                                      .slots = device->slot_count});
    device->memory.limit = tuning.memory ? tuning.memory : device->info.memory;
    set->store->lock->has_freed_memory = true;
    store_make_room(&device->memory, 0);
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

void device_set_tune(struct device_set *set, struct device_tuning *tunings, size_t count) {
    free(set->tunings);
    set->tunings = tunings;
    set->tuning_count = count;
    for (size_t i = 0; i < set->driver_count; i++)
        if (set->drivers[i].discovery.state == START_FAILED)
            set->drivers[i].discovery.state = START_NOT_YET;
    for (size_t i = 0; i < set->device_count; i++)
        tune(set->devices[i]);
}

enum start_state startup_begin(struct startup *startup, struct pool *pool) {
    if (startup->state != START_NOT_YET)
        return startup->state;
    status_fini(&startup->failure);
    if (pool_submit(pool, &startup->task))
        return startup->state = START_UNDER_WAY;
    startup->failure = failure_of_thread();
    return startup->state = START_FAILED;
}

static void start_device(struct task *task) {
    struct local_device *device = CONTAINER_OF(task, struct local_device, start.task);
    struct engine_lock *lock = device->set->store->lock;
    engine_lock(lock);
    size_t slot_count = device->slot_count;
    engine_unlock(lock, NULL);

    struct status status = device->driver->start(device->info.context);
    if (status.code == RPC_OK)
        status = driver_test(device->driver, device->info.context);
    if (status.code == RPC_OK) {
        pool_grow(device->workers, slot_count);
        status = pool_await(device->workers);
    }
    if (status.code != RPC_OK)
        log_line("%s cannot start: %s", device->name, status_message(&status).data);

    engine_lock(lock);
    device->start.state = status.code == RPC_OK ? START_DONE : START_FAILED;
    if (status.code == RPC_OK)
        pool_grow(device->workers, device->slot_count); /* A reload may have raised it. */
    else
        device->start.failure = status_new(RPC_FAILED_PRECONDITION, "%s cannot start: %s",
                                           device->name, status_message(&status).data);
    engine_wake(lock, &device->set->waiters);
    engine_unlock(lock, NULL);
    status_fini(&status);
}

static void local_device_free(struct local_device *device) {
    pool_free(device->workers);
    pool_free(device->memory.transfer_pool);
    slot_queue_release(device->slots);
    device->driver->close(device->info.context);
    status_fini(&device->start.failure);
    free(device);
}

static struct local_device *local_device_new(const struct driver_state *state,
                                             const struct device_info *info, size_t number) {
    const struct driver *driver = state->driver;
    struct local_device *device = malloc(sizeof *device);
    if (!device) {
        driver->close(info->context);
        return NULL;
    }
    *device = (struct local_device){state->set, driver, *info, .start.task.run = start_device};
    device->workers = pool_new(&(struct pool_settings){"compute", 1, driver->enter, info->context});
    device->memory = (struct device_memory){
        .name = device->name,
        .driver = driver,
        .info = &device->info,
        .transfer_pool = pool_new(&(struct pool_settings){"lane", 1, driver->enter, info->context}),
        .store = state->set->store};
    snprintf(device->name, sizeof device->name, "%s:%zu", driver->kind, number);
    device->slots = slot_queue_new(&(struct slot_queue_settings){.name = device->name});
    if (device->workers && device->memory.transfer_pool && device->slots)
        return device;
    local_device_free(device);
    return NULL;
}

/* Only this thread adds devices, so it may read their count without the lock. */
static void discover(struct task *task) {
    struct driver_state *state = CONTAINER_OF(task, struct driver_state, discovery.task);
    struct device_set *set = state->set;
    struct engine_lock *lock = set->store->lock;
    struct device_info found[ENGINE_MAX_DEVICES];
    size_t count = size_min(ENGINE_MAX_DEVICES / 2, ENGINE_MAX_DEVICES - set->device_count);
    struct status status = state->driver->discover(set->cpus, found, &count);
    struct local_device *devices[ENGINE_MAX_DEVICES];
    size_t added = 0;
    for (size_t i = 0; i < count && status.code == RPC_OK; i++)
        if ((devices[added] = local_device_new(state, &found[i], i)))
            added++;
    if (added == 0 && status.code == RPC_OK)
        status = failure_of_memory(sizeof **devices);

    engine_lock(lock);
    for (size_t i = 0; i < added; i++) {
        devices[i]->memory.bit = UINT64_C(1) << set->device_count;
        set->devices[set->device_count++] = devices[i];
        tune(devices[i]);
    }
    state->discovery.state = added ? START_DONE : START_FAILED;
    state->discovery.failure = status;
    engine_wake(lock, &set->waiters);
    engine_unlock(lock, NULL);
}

enum start_state device_set_discover(struct driver_state *driver) {
    return startup_begin(&driver->discovery, driver->set->store->lock->housekeeping);
}

void device_set_init(struct device_set *set, struct store *store,
                     const struct driver *const *drivers, size_t cpus) {
    CHECK(drivers[0]->is_host);
    *set = (struct device_set){.store = store, .cpus = cpus};
    for (; *drivers; drivers++) {
        CHECK(set->driver_count < MAX_DRIVERS);
        set->drivers[set->driver_count++] =
            (struct driver_state){set, *drivers, .discovery.task.run = discover};
    }
}

void device_set_stop(struct device_set *set) {
    for (size_t i = 0; i < set->device_count; i++) {
        pool_stop(set->devices[i]->workers);
        pool_stop(set->devices[i]->memory.transfer_pool);
    }
}

void device_set_fini(struct device_set *set) {
    for (size_t i = 0; i < set->device_count; i++) {
        const struct local_device *device = set->devices[i];
        CHECK(queue_length(&device->waiting) == 0 && slot_queue_load(device->slots).running == 0);
        CHECK(device->memory.used == 0 && device->memory.pinned == 0); /* Rule L13. */
        local_device_free(set->devices[i]);
    }
    for (size_t i = 0; i < set->driver_count; i++)
        status_fini(&set->drivers[i].discovery.failure);
    free(set->tunings);
}
