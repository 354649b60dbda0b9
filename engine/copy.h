/* Fetches an object from another gateway into this one's store. It belongs to one loop, and its
 * life is a job's: submit, start, on_done, release. */
#pragma once

#include "engine/scheduler/job.h"
#include "rpc/call/call.h"

struct copy;

/* The way to the other gateway. */
struct source {
    const char *name; /* For messages. */
    uint64_t number;  /* Unique. Its Get carries it, in case that gateway is this one. */
    /* Returns a call to its Objects.Get, not yet started. NULL when memory runs out. */
    struct call *(*open)(struct source *source, struct caller *caller);
    /* Once that call has completed, or will never be made. */
    void (*free)(struct source *source);
};

/* Takes `source`, unless memory runs out, when it is NULL. With no source, refuse its job. */
struct copy *copy_new(struct engine *engine, struct loop *loop, struct text name,
                      struct source *source, size_t message_size);

/* Before it starts. The account pays for its buffers, and must be open until on_done or a release.
 */
void copy_set_account(struct copy *copy, struct budget_account *account);

/* The write, to describe, submit and report on. */
struct job *copy_job(struct copy *copy);

void copy_start(struct copy *copy, struct job_owner *owner);

/* As job_release. It cancels the fetch, and lives on until that has completed (rule L6). */
void copy_release(struct copy *copy, const struct status *why);
