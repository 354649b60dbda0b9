/* Puts queued jobs of a batched op on the slot of one like them. Private to engine/. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct job;

/* One device's, under the engine's lock. */
struct batching {
    size_t running; /* Jobs in batches. */

    /* As the latest batch ended. */
    const void *subject; /* Its first input, only ever compared. */
    size_t crowd;        /* Like jobs that were running or queued. */
    int64_t linger_until_ns;
};

/* On the worker of a running job, without the lock. Chains others to its call. */
void batch_fill(struct job *first);
/* Under the lock, before any of its jobs ends. */
void batch_end(const struct job *first, int64_t began_ns);
