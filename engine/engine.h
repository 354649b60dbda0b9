/* The engine runs jobs (see scheduler/job.h) on local devices. The process has one engine, and any
 * thread may use it. It starts no thread and loads no library until one is needed. */
#pragma once

#include "engine/memory/files.h"
#include "engine/memory/object_report.h"
#include "engine/models/repository.h"
#include "engine/scheduler/devices.h"
#include "engine/slots/slot_queue.h"
#include "rpc/loop/offload.h"

/* Borrows `drivers`, which starts with the host's driver and ends in NULL. `cpus` is how many CPUs
 * the process may keep busy. This sets an environment variable, so call it before there are other
 * threads. NULL when memory runs out. */
struct engine *engine_new(const struct driver *const *drivers, size_t cpus);
/* Blocks until running work has ended and every thread is joined. Every job must have been
 * released. The jobs' loops must turn once more afterwards. Accepts NULL. */
void engine_stop(struct engine *engine);
/* Accepts NULL. */
void engine_free(struct engine *engine);

extern const struct driver *const engine_drivers[];

/* Whether `name` has the form of a local device's name, such as "cpu:0". */
bool engine_is_device_name(struct text name);

struct engine_settings {
    const struct device_tuning *tunings;
    size_t tuning_count;
    const struct object_file *files;
    size_t file_count;
    struct model_settings models;
};

/* Settings that are ready to apply. One thread at a time may configure the engine. */
struct engine_update;

/* Copies the settings, and does all the work that can fail. Nothing changes yet. */
MUST_USE struct status engine_prepare(struct engine *engine, const struct engine_settings *settings,
                                      struct engine_update **out);
/* Applies and frees the update. Jobs continue, and a name whose file entry is unchanged keeps its
 * value. Drivers and devices that failed to start will be tried again. */
void engine_commit(struct engine_update *update);
/* Frees an update without applying it. Accepts NULL. */
void engine_discard(struct engine_update *update);

/* Returns a reference to the current repository, or NULL if the engine has no models. */
struct repository *engine_models(struct engine *engine);
/* Brings one model up to date with its files, as a reload would. Blocks. */
MUST_USE struct status engine_rescan_model(struct engine *engine, struct text name);

/* The priority pool, which no op ever occupies. */
struct offload *engine_offload(struct engine *engine);
/* The pool for JSON conversions, which can take seconds and would block the priority pool. */
struct offload *engine_conversions(struct engine *engine);

/* Frees a block from malloc, on another thread if it is large. */
void engine_free_block(struct engine *engine, void *block, size_t size);

size_t engine_count_objects(struct engine *engine);

/* Lists the objects by name, and then the models. A name that is added or deleted meanwhile may be
 * missing. The caller frees the array and its statuses. NULL when memory runs out. */
struct object_report *engine_list_objects(struct engine *engine, size_t *count);

/* Deletes the name. Jobs that were already submitted keep the object. */
MUST_USE struct status engine_delete(struct engine *engine, struct text name,
                                     struct object_report *out);

/* While the objects are sealed, storing or deleting one fails as UNAVAILABLE. Those that are
 * already pending may still become ready. */
void engine_seal_objects(struct engine *engine, bool is_sealed);

/* Calls slot_queues_set_quotas, which covers the local devices and all others. */
void engine_set_slot_quotas(struct engine *engine, slot_quota_fn *choose, void *argument);

/* Returns a random number that distinguishes this engine from its peers. */
uint64_t engine_identity(const struct engine *engine);
