/* Finds, starts and chooses among the local devices. Private to engine/. Hold the engine lock,
 * except for device_set_init, device_set_stop and device_set_fini. */
#pragma once

#include "engine/devices/pool.h"
#include "engine/memory/store.h"
#include "engine/scheduler/devices.h"
#include "engine/slots/slot_queue.h"

enum { MAX_DRIVERS = 4, DEVICE_NAME_SIZE = 32 };

enum start_state { START_NOT_YET, START_UNDER_WAY, START_DONE, START_FAILED };

/* A driver's discovery, or a device's start. It runs on a pool when a job first needs it. */
struct startup {
    enum start_state state;
    struct status failure;
    struct task task;
};

struct batching {
    size_t running; /* The number of jobs in running batches. */

    /* The rest describes the time when the latest batch ended. */
    const void *first_input; /* Only compared, since it may have been freed. */
    size_t demand;           /* The number of compatible jobs that were running or queued. */
    int64_t linger_until_ns;
};

struct local_device {
    /* These are set once. */
    struct device_set *set;
    const struct driver *driver;
    struct device_info info;
    char name[DEVICE_NAME_SIZE];
    struct slot_queue *slots;
    struct pool *workers; /* Has a thread for each slot. */

    struct startup start;
    size_t slot_count, queue_limit;
    struct queue waiting;   /* Jobs that are placed here and are not yet running. */
    struct list queued;     /* The waiting jobs that have a slot request. */
    struct histogram waits; /* The time from a job's placement until it runs. */
    struct batching batching;
    struct device_memory memory;
};

struct driver_state {
    struct device_set *set;
    const struct driver *driver;
    struct startup discovery;
};

struct device_set {
    struct store *store;
    size_t cpus;
    struct driver_state drivers[MAX_DRIVERS];         /* The host's is first. */
    struct local_device *devices[ENGINE_MAX_DEVICES]; /* None is ever removed. */
    struct device_tuning *tunings;
    size_t driver_count, device_count, tuning_count;
    struct list waiters; /* Jobs that wait for a discovery or a start. */
};

void device_set_init(struct device_set *set, struct store *store,
                     const struct driver *const *drivers, size_t cpus);
void device_set_stop(struct device_set *set);
void device_set_fini(struct device_set *set);

/* Copies the tunings and their names into one block. Needs no lock. NULL when memory runs out. */
struct device_tuning *tunings_copy(const struct device_tuning *tunings, size_t count);
/* Applies a block from tunings_copy, and takes ownership of it. */
void device_set_tune(struct device_set *set, struct device_tuning *tunings, size_t count);

/* These begin the work if it has not begun, and wake the set's waiters when it ends. */
enum start_state device_set_discover(struct driver_state *driver);
enum start_state startup_begin(struct startup *startup, struct pool *pool);

struct placement_request {
    struct text name; /* A device, a kind of device, or empty for any. */
    bool wants_host;  /* The op gains nothing from an accelerator, so it gets one only by name. */
    struct object *const *inputs;
    size_t input_count;
    size_t output_size;
};

/* Chooses a device. The host's devices must have been found. After a success with `*out` NULL, wait
 * in `waiters` and ask again. */
MUST_USE struct status device_set_place(struct device_set *set,
                                        const struct placement_request *request,
                                        struct local_device **out);

/* Returns the host memory with the most room. The host's devices must have been found. */
struct device_memory *device_set_roomiest_host(const struct device_set *set);
