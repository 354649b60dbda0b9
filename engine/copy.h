/* A copy fetches an object from another gateway into this engine's store. It belongs to one loop,
 * and has a job's life cycle: submit, start, on_done, release. */
#pragma once

#include "engine/scheduler/job.h"
#include "rpc/call/call.h"

/* The gateway that has the object. */
struct source {
    const char *name; /* For error messages. */
    uint64_t number;  /* Unique. The Get carries it, in case the source is this gateway. */
    /* Returns a call to the source's Objects.Get, not yet started. NULL when memory runs out. */
    struct call *(*open)(struct source *source, struct caller *caller);
    /* Runs once that call has completed, or will never be made. */
    void (*free)(struct source *source);
};

/* Takes ownership of `source`. Returns NULL, without taking it, when memory runs out. If `source`
 * is NULL, the caller must refuse the copy's job. `account` pays for the copy's buffers, and must
 * stay open until on_done or copy_release. */
struct copy *copy_new(struct engine *engine, struct loop *loop, struct text name,
                      struct source *source, size_t message_size, struct budget_account *account);

/* Returns the copy's write job, for the owner to describe, submit and report on. */
struct job *copy_job(struct copy *copy);

void copy_start(struct copy *copy, struct job_owner *owner);

/* Like job_release. Cancels the fetch, and frees the copy once that has completed (rule L6). */
void copy_release(struct copy *copy, const struct status *why);
