/* One piece of work for the engine. A job belongs to one loop, except that until it is submitted,
 * and for job_write, its owner may lend it to another thread.
 *
 *     job_new, describe it, job_submit, job_start ──> on_done, read the result, job_release
 *
 * The owner may release it at any point, and then hears no more. Queued work is dropped, running
 * work is interrupted, and the job lives on until the engine has finished with it (rule L5). */
#pragma once

#include "engine/memory/object_report.h"
#include "engine/ops/op.h"
#include "engine/scheduler/devices.h"
#include "engine/slots/slot_queue.h"
#include "rpc/call/request.h"

struct job;

enum job_kind {
    JOB_OP,    /* Runs an op on a device. */
    JOB_READ,  /* Lends its one input's bytes, from on_done until it is released. */
    JOB_WRITE, /* Makes room for an object, which the owner fills after on_done, and commits. */
    JOB_LIST_DEVICES, /* Finds every device, and starts none. */
};

/* Embedded by whoever waits for a job, or for a copy. */
struct job_owner {
    /* At most once for job_start, and once for each job_grow that waits. From the task queue. The
     * owner may keep the status, with status_take. */
    void (*on_done)(struct job_owner *owner, struct status *status);
};

/* NULL when memory or the budget runs out. */
struct job *job_new(struct engine *engine, struct loop *loop, enum job_kind kind);
/* Unless it has ended, it does so with a copy of `why`, which must be a failure. Accepts NULL. */
void job_release(struct job *job, const struct status *why);

/* Describing it. The first mistake is kept, and is how the job ends when its turn comes. Names of
 * inputs are borrowed until job_submit. */

/* Takes `status`, and ignores a success. */
void job_refuse(struct job *job, struct status status);
/* Before it starts. */
bool job_is_refused(const struct job *job);
/* `largest_output` is the most bytes that it may return, rather than store. */
void job_set_op(struct job *job, const struct op *op, uint64_t argument, size_t largest_output);
void job_add_attribute(struct job *job, struct text name, struct text value);
/* A device, a kind of device, or empty for any. */
void job_set_device(struct job *job, struct text name);
void job_set_priority(struct job *job, enum priority priority);
/* On its loop, once it has been described. The job and its inline tensors are charged to the
 * request's account, which must stay open until an op's on_done, or its release. False if the
 * budget has no room. */
MUST_USE bool job_set_client(struct job *job, const struct request *request);
/* Where to add its wait at a device. Borrowed until on_done, or a release that comes first. */
void job_set_stats(struct job *job, struct request_stats *stats);
void job_add_object(struct job *job, struct text name);
/* Returns `layout->size` bytes to fill, or NULL after a mistake. */
void *job_add_tensor(struct job *job, const struct layout *layout);
/* Stores the next output under `name`. An op returns the outputs that were given no name. */
void job_store_as(struct job *job, struct text name);

/* A write is normally named by its commit. As a copy it is named, and pending, from the start. A
 * read with the `number` of one of this engine's own copies gets the value that that copy replaced,
 * whatever the name leads to by now. */
void job_set_for_copy(struct job *job, uint64_t number);

struct write_options {
    struct layout layout; /* With no dimensions it grows, from `size`, with what is written. */
    int64_t first_id;
    bool is_evictable;
};

/* Any time before a write starts. */
void job_set_write_options(struct job *job, const struct write_options *options);

/* Running it. */

/* Binds its inputs' names, and makes its output's name pending. */
void job_submit(struct job *job);
/* Submits it first if need be. */
void job_start(struct job *job, struct job_owner *owner);

/* Says that the job's client is stalled; or, with NULL, that it is not. Repeat it while that lasts.
 * If another job lacks the memory that this one holds, on_preempt may fire, and must then see to it
 * that the job is released or is no longer stalled. */
void job_set_stalled(struct job *job, struct slot_holder *holder);
/* Whether other jobs are waiting for its output. */
bool job_is_awaited(struct job *job);

/* Results, which last until it is released. */

/* Of an op, once it has been placed; otherwise NULL. */
const char *job_device(struct job *job);

struct job_value {
    const struct layout *layout; /* NULL if an op's output was stored. */
    struct text bytes;
};

/* After a success: the outputs of an op, or the one value that a read lends. */
size_t job_value_count(const struct job *job);
struct job_value job_value_at(const struct job *job, size_t index);

static inline struct job_value job_value(const struct job *job) {
    return job_value_at(job, 0);
}

/* The object that it reads or stores. */
void job_report(struct job *job, struct object_report *out);

/* On its loop, for a write that has been given its room: asks for room to append `length` bytes.
 * False if it has to wait, and on_done then fires again. */
MUST_USE bool job_grow(struct job *job, size_t length);
/* How many bytes job_write and its caller may copy, in all, to append that many. */
size_t job_write_cost(const struct job *job, size_t length);
/* Appends to a write. One with no shape needs job_grow first. */
MUST_USE struct status job_write(struct job *job, size_t length, void **to_fill);
/* Whether it has been given all that there is room for. */
bool job_is_filled(const struct job *job);
/* Ends a write. Its object is then ready, unless its values fall short of its shape. */
MUST_USE struct status job_commit(struct job *job);
