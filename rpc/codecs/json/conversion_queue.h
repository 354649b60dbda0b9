/* Decides the order in which the conversion pool's threads convert messages. There is one queue for
 * the process, with its own lock, and any thread may use it.
 *
 * Each job has a size class. An idle thread takes the classes in turn, oldest job first. A running
 * job also makes way for jobs of lower classes, so large messages cannot fill the pool. */
#pragma once

#include "rpc/loop/offload.h"

/* Its owner embeds it, and sets `run`. */
struct conversion_job {
    void (*run)(struct conversion_job *job); /* On a thread of the pool. May free the job. */

    /* The rest is private. */
    struct link link;
    unsigned size_class;
    int64_t next_yield_ns;
};

/* Borrows `job` until it runs or is withdrawn. Its class grows with `size`, and with the bytes that
 * its client holds in all. False if the pool has no thread for it. */
MUST_USE bool conversion_queue_submit(struct conversion_job *job, struct offload *pool, size_t size,
                                      size_t client_bytes);

/* False if a thread has taken the job, which then runs or has run. */
MUST_USE bool conversion_queue_withdraw(struct conversion_job *job);

/* From inside `run`, and often: runs a waiting job of a lower class, on this thread. */
void conversion_queue_yield(struct conversion_job *running);
