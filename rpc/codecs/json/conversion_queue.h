/* Orders the jobs of the conversion pool. The process has one queue, which has its own lock, and
 * any thread may use it.
 *
 * Each job has a size class. Idle threads serve the classes round-robin, oldest job first. A
 * running job also yields to jobs of lower classes, so large messages cannot fill the pool. */
#pragma once

#include "rpc/loop/offload.h"

/* The owner embeds the job and sets `run`. */
struct conversion_job {
    void (*run)(struct conversion_job *job); /* On a thread of the pool. May free the job. */

    /* The rest is private. */
    struct link link;
    unsigned size_class;
    int64_t next_yield_ns;
};

/* Borrows `job` until it runs or is withdrawn. Its class grows with `size` and with `client_bytes`,
 * the total that its client has buffered. Returns false if the pool has no thread to run it. */
MUST_USE bool conversion_queue_submit(struct conversion_job *job, struct offload *pool, size_t size,
                                      size_t client_bytes);

/* Returns false if a thread has already taken the job, which is then running or finished. */
MUST_USE bool conversion_queue_withdraw(struct conversion_job *job);

/* Call it often from inside `run`. It may run a waiting job of a lower class on this thread. */
void conversion_queue_yield(struct conversion_job *running);
