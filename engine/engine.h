/* Runs work inside the gateway, on local devices. There is one engine for the process, and any
 * thread may use it. Until it is given a job (job.h) it has no thread and has loaded no library. */
#pragma once

#include "engine/memory/files.h"
#include "engine/memory/object_report.h"
#include "engine/scheduler/devices.h"
#include "rpc/loop/offload.h"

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

size_t engine_count_objects(struct engine *engine);

/* In order of name. A name that is added or deleted meanwhile may be missing. The caller frees the
 * array. NULL when memory runs out. */
struct object_report *engine_list_objects(struct engine *engine, size_t *count);

/* Takes the name away. Jobs that were submitted keep the object. */
MUST_USE struct status engine_delete(struct engine *engine, struct text name,
                                     struct object_report *out);

/* A random number that tells this engine from its peers. */
uint64_t engine_identity(const struct engine *engine);
