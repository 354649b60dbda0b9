/* The local devices: finding them, starting them, and choosing among them. Private to engine/. Hold
 * the engine's lock, except for device_set_init, device_set_stop and device_set_fini. */
#pragma once

#include "engine/devices/pool.h"
#include "engine/engine.h"
#include "engine/memory/device_memory.h"
#include "engine/scheduler/batch.h"
#include "engine/slots/slot_queue.h"

enum { MOST_DRIVERS = 4, DEVICE_NAME_SIZE = 32 };

enum start_state { START_NOT_YET, START_UNDER_WAY, START_DONE, START_FAILED };

struct local_device {
    /* Set once. */
    struct engine *engine;
    const struct driver *driver;
    struct device_facts facts;
    char name[DEVICE_NAME_SIZE];
    size_t index;
    struct slot_queue *slots;
    struct pool *workers;       /* A thread for each slot. */
    struct pool *transfer_pool; /* One thread, which starts the device and then moves its data. */

    enum start_state state;
    struct status failure;
    struct task start;
    size_t slot_count, queue_limit;
    struct queue waiting; /* Jobs that are placed here and are not yet running. */
    struct list queued;   /* Those of them that have a ticket. */
    struct batching batching;
    struct histogram waits; /* From a job's placing until it runs. */
    struct device_memory memory;
    struct shares stalled; /* Of jobs that hold memory here for a stalled client, by its size. */
    struct job *victim;    /* The one of them that has been told to give way, or NULL. */
};

static inline uint64_t local_device_bit(const struct local_device *device) {
    return UINT64_C(1) << device->index;
}

/* A driver, and the search for its devices. */
struct driver_state {
    struct engine *engine;
    const struct driver *driver;
    enum start_state state;
    struct status failure;
    struct task discovery;
};

struct device_set {
    size_t cpus;
    struct driver_state kinds[MOST_DRIVERS]; /* The host's first. */
    size_t kind_count;
    struct local_device *devices[ENGINE_MOST_DEVICES]; /* Only ever added to. */
    size_t device_count;
    struct device_tuning *tunings;
    size_t tuning_count;
    struct list waiters; /* Jobs that wait for a discovery or a start. */
};

void device_set_init(struct engine *engine, const struct driver *const *drivers, size_t cpus);
void device_set_stop(struct engine *engine);
void device_set_fini(struct engine *engine);

/* One allocation, with their names. It needs no lock. NULL when memory runs out. */
struct device_tuning *tunings_copy(const struct device_tuning *tunings, size_t count);
/* Takes a copy. */
void device_set_tune(struct engine *engine, struct device_tuning *tunings, size_t count);

/* These begin the work if it has not begun, and wake the waiters when it ends. */
enum start_state device_set_discover(struct driver_state *kind);
enum start_state device_set_start(struct local_device *device);

struct placement_request {
    struct text name; /* A device, a kind, or empty. */
    bool wants_host;  /* An accelerator would be no use, unless it is named. */
    struct object *const *inputs;
    size_t input_count;
    size_t output_size;
};

static inline bool local_device_can_allocate(const struct local_device *device, size_t size) {
    return !device->facts.largest_buffer || size <= device->facts.largest_buffer;
}

/* Chooses a device, once the host's are found. A success with none means: watch, and ask again. */
MUST_USE struct status device_set_place(struct engine *engine,
                                        const struct placement_request *placement,
                                        struct local_device **out);

/* The host device with the most room, once the host's are found. */
struct local_device *device_set_roomiest_host(struct engine *engine);
