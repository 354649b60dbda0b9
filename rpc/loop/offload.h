/* Runs short work that would delay a loop, such as copying megabytes, on a worker thread. */
#pragma once

#include "rpc/loop/loop.h"

#include <stdatomic.h>

/* A pass over at least this many bytes is worth the two wake-ups that offloading costs. */
enum { OFFLOAD_FROM = 256 << 10 };

/* A pool of worker threads. */
struct offload {
    /* Runs `task` on a worker. Returns false if the pool has no thread. Any thread may call it. */
    bool (*submit)(struct offload *offload, struct task *task);
};

/* Work that runs on a worker and then reports to a loop. The owner embeds the job, sets the first
 * four fields, and uses it only on that loop. Each run ends in either `on_done` or `release`. */
struct offload_job {
    struct loop *loop;
    void (*work)(struct offload_job *job);    /* On a worker. Skipped if the job was cancelled. */
    void (*on_done)(struct offload_job *job); /* On the loop. May free or resubmit the job. */
    void (*release)(struct offload_job *job); /* On the loop, after a cancel. May free the job. */
    bool is_running;          /* From submission until on_done or release is called. */
    atomic_bool is_cancelled; /* Long work may poll this. */
    struct task task;         /* Private. */
};

/* Borrows `job` while it runs. Returns false, and calls nothing, if the pool has no thread. */
MUST_USE bool offload_job_submit(struct offload_job *job, struct offload *offload);
/* For an owner that queues the job itself and has set `is_running`. Call it on the worker. */
void offload_job_run(struct offload_job *job);

/* Returns true if the job is running. It must then stay allocated until `release` is called. */
static inline bool offload_job_cancel(struct offload_job *job) {
    job->is_cancelled = job->is_running;
    return job->is_running;
}
