/* Runs work inside the gateway, on local devices. There is one engine for the process, and any
 * thread may use it. Until it is given a job (job.h) it has no thread and has loaded no library. */
#pragma once

#include "engine/devices/driver.h"
#include "engine/memory/npy.h"
#include "rpc/base/counter.h"
#include "rpc/loop/offload.h"

enum { ENGINE_MOST_DEVICES = 64, ENGINE_MOST_OBJECTS = 100000, OBJECT_NAME_SIZE = 256 };

struct engine;

/* `drivers` ends in NULL, starts with the host's, and is borrowed. The process may keep `cpus` CPUs
 * busy. It sets an environment variable, so call it before there are other threads. NULL when
 * memory runs out. */
struct engine *engine_new(const struct driver *const *drivers, size_t cpus);
/* Blocks until running work has ended and every thread is joined. Every job must have been
 * released, and their loops must then turn once more. Accepts NULL. */
void engine_stop(struct engine *engine);
/* Accepts NULL. */
void engine_free(struct engine *engine);

extern const struct driver *const engine_drivers[];

/* Whether it has the form of a local device's name, such as "cpu:0". */
bool engine_is_device_name(struct text name);

struct device_tuning {
    const char *name;
    size_t slots, memory; /* Zero for the device's own default. */
    size_t queue_limit;
};

struct object_file {
    const char *name;
    const struct npy *file;
    int64_t first_id;
};

struct engine_settings {
    const struct device_tuning *tunings;
    size_t tuning_count;
    const struct object_file *files;
    size_t file_count;
};

/* New settings, ready to be put in force. One thread at a time may configure the engine. */
struct engine_update;

/* Copies the settings, and does all that can fail. Nothing changes yet. */
MUST_USE struct status engine_prepare(struct engine *engine, const struct engine_settings *settings,
                                      struct engine_update **out);
/* Applies and frees the update. Jobs carry on, and a name whose file entry is unchanged keeps its
 * value. Whatever failed to start will be tried again. */
void engine_commit(struct engine_update *update);
/* Frees an update that is not wanted. Accepts NULL. */
void engine_discard(struct engine_update *update);

/* The priority pool, which no op ever occupies. */
struct offload *engine_offload(struct engine *engine);
/* A pool for converting JSON, which can take seconds and so stays out of the other. */
struct offload *engine_conversions(struct engine *engine);

/* Frees a block from malloc, on another thread if it is large. */
void engine_free_block(struct engine *engine, void *block, size_t size);

/* What it points to lives as long as the engine. */
struct device_report {
    const char *name, *description;
    bool is_started;
    size_t slots, queue_limit, running, queued;
    const struct histogram *waits; /* Of each op, for its start, a slot and memory. */
    size_t memory_bytes, used_bytes, pinned_bytes;
};

/* The devices found so far, which are none before the first job. It starts nothing. */
size_t engine_list_devices(struct engine *engine, struct device_report out[ENGINE_MOST_DEVICES]);

/* A snapshot, which owns its status. */
struct object_report {
    char name[OBJECT_NAME_SIZE];
    struct layout layout;
    int64_t first_id;
    size_t pins;
    uint64_t devices; /* Where it is resident: a bit for each of engine_list_devices. */
    bool is_pending;
    struct status status;
};

size_t engine_count_objects(struct engine *engine);

/* In order of name. A name that is added or deleted meanwhile may be missing. The caller frees the
 * array. NULL when memory runs out. */
struct object_report *engine_list_objects(struct engine *engine, size_t *count);

/* Takes the name away. Jobs that were submitted keep the object. */
MUST_USE struct status engine_delete(struct engine *engine, struct text name,
                                     struct object_report *out);

/* INVALID_ARGUMENT unless it will do as the name of an object. */
MUST_USE struct status object_check_name(struct text name);

/* A random number that tells this engine from its peers. */
uint64_t engine_identity(const struct engine *engine);
