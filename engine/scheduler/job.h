/* A job is one piece of work for the engine. It belongs to one loop. Its owner may lend it to
 * another thread before it is submitted, and for job_write.
 *
 *     job_new, describe it, job_submit, job_start ──> on_done, read the result, job_release
 *
 * The owner may release the job at any time, and then gets no callback. Queued work is dropped,
 * running work is interrupted, and the job is freed once the engine is done with it (rule L5). */
#pragma once

#include "engine/memory/loadable.h"
#include "engine/ops/op.h"
#include "engine/scheduler/devices.h"
#include "engine/slots/slot_queue.h"
#include "rpc/call/request.h"

enum job_kind {
    JOB_OP,           /* Runs an op on a device. */
    JOB_READ,         /* Lends its one input's bytes, from on_done until it is released. */
    JOB_WRITE,        /* Reserves room for an object, which the owner then fills and commits. */
    JOB_LIST_DEVICES, /* Finds every device, and starts none. */
};

/* Embedded by the owner of a job or a copy. */
struct job_owner {
    /* Runs from the task queue, at most once for job_start and once for each job_grow that waits.
     * The owner may keep the status with status_take. */
    void (*on_done)(struct job_owner *owner, struct status *status);
};

/* NULL when memory or the budget runs out. */
struct job *job_new(struct engine *engine, struct loop *loop, enum job_kind kind);
/* A job that has not ended fails with a copy of `why`, which must be an error. Accepts NULL. */
void job_release(struct job *job, const struct status *why);

/* Describing a job. It keeps the first error, and fails with that error when it is started. */

/* Records an error, and ignores a success. Takes ownership of `status`. */
void job_refuse(struct job *job, struct status status);
/* Valid only before the job starts. */
bool job_is_refused(const struct job *job);
/* `largest_output` is the most bytes that the op may return. Stored outputs do not count. */
void job_set_op(struct job *job, const struct op *op, uint64_t argument, size_t largest_output);
void job_add_attribute(struct job *job, struct text name, struct text value);
/* `name` is a device, a kind of device, or empty for any. */
void job_set_device(struct job *job, struct text name);
void job_set_priority(struct job *job, enum priority priority);
/* Charges the job and its inline tensors to the request's account, which must stay open until an
 * op's on_done or the job's release. An op borrows the request's stats for as long, to add its wait
 * at a device. Call it on the job's loop, after describing the job. False if the budget has no
 * room. */
MUST_USE bool job_set_client(struct job *job, const struct request *request);
/* Adds a stored object as the next input. Borrows `name` until the job is submitted. */
void job_add_object(struct job *job, struct text name);
/* Adds a loadable as the next input, and keeps it alive until the job ends. */
void job_add_loadable(struct job *job, struct loadable *loadable);
/* Adds an inline input. Returns `layout->size` bytes to fill, or NULL after an error. */
void *job_add_tensor(struct job *job, const struct layout *layout);
/* Passes the op a pointer, which must stay valid until the job ends, as an inline input does. */
void job_set_payload(struct job *job, void *payload);
/* Stores the next output under `name`. An op returns the outputs that were given no name. */
void job_store_as(struct job *job, struct text name);

/* Makes a write part of copy `number`. Its name is then pending from submission, rather than bound
 * by job_commit. A read with the number of one of this engine's own copies gets the value that the
 * copy replaces, whatever the name holds by now. */
void job_set_for_copy(struct job *job, uint64_t number);

struct write_options {
    struct layout layout; /* With no dimensions, the object starts at `size` bytes and can grow. */
    int64_t first_id;
    bool is_evictable;
};

/* Call this at any time before the write starts. */
void job_set_write_options(struct job *job, const struct write_options *options);

/* Running a job. */

/* Looks up the inputs' names, and makes the outputs' names pending. */
void job_submit(struct job *job);
/* Submits the job first if necessary. */
void job_start(struct job *job, struct job_owner *owner);

/* Marks the job's client as stalled, or with NULL as not stalled. Call it repeatedly while the
 * stall lasts. If another job needs this job's memory, the holder's on_preempt may run. It must
 * release the job or clear the stall. */
void job_set_stalled(struct job *job, struct slot_holder *holder);
/* Whether the job has not started, and other jobs wait for one of its outputs. */
bool job_is_awaited(struct job *job);

/* Results. They are valid until the job is released. */

/* Returns the name of an op's device, or NULL if the job has not been placed. */
const char *job_device(struct job *job);

struct job_value {
    const struct layout *layout; /* NULL if the output was stored. */
    struct text bytes;
};

/* After a success: the outputs of an op, or the one value that a read lends. */
size_t job_value_count(const struct job *job);
struct job_value job_value(const struct job *job, size_t index);

/* After a success: the op's `result`. */
struct text job_result(const struct job *job);

/* Reports the object that the job reads, or the first that it stores. */
void job_report(struct job *job, struct object_report *out);

/* Reserves room to append `length` bytes to a write. Call it on the job's loop, after on_done.
 * False if the write has to wait, in which case on_done runs again. */
MUST_USE bool job_grow(struct job *job, size_t length);
/* How many bytes job_write and its caller may copy, in all, to append `length` bytes. */
size_t job_write_cost(const struct job *job, size_t length);
/* Appends `length` bytes for the caller to fill. A write with no shape needs job_grow first. */
MUST_USE struct status job_write(struct job *job, size_t length, void **to_fill);
/* Whether the write has filled all of its room. */
bool job_is_filled(const struct job *job);
/* Ends a write. Its object becomes ready, unless the values do not fill its shape. */
MUST_USE struct status job_commit(struct job *job);
