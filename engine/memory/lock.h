/* The engine lock. Private to engine/.
 *
 * One lock guards the devices, the objects, their replicas, and each job from its submission to its
 * end. It is held only for bookkeeping, never during a copy, a read, an op or an owner's callback.
 * A thread that holds it may take a slot queue's or a pool's lock, but not the reverse.
 *
 * A blocked job waits in one list. Code that may have unblocked the job wakes it, and engine_unlock
 * advances each woken job. So the scheduler never recurses, and no wake-up is lost between a check
 * and a wait. */
#pragma once

#include "rpc/loop/loop.h"

#include <pthread.h>

/* Unmapping more bytes than this takes too long to do under the lock, or on a reactor. */
enum { LARGEST_FREED_AT_ONCE = 1 << 20 };

struct engine_lock {
    pthread_mutex_t mutex;
    void (*unlock)(struct engine_lock *lock, struct loop *here); /* The scheduler's. */
    struct pool *housekeeping; /* Runs slow work: device discovery, and freeing large blocks. */

    struct list woken;     /* The jobs to advance. */
    bool has_freed_memory; /* Wakes every job that waits for memory. */
};

static inline void engine_lock(struct engine_lock *lock) {
    pthread_mutex_lock(&lock->mutex);
}

/* Advances the woken jobs, unlocks, then posts the jobs' reports. `here` is the calling thread's
 * loop, or NULL if it is unknown. */
static inline void engine_unlock(struct engine_lock *lock, struct loop *here) {
    lock->unlock(lock, here);
}

/* Frees a block from malloc, on the housekeeping pool if it is large. Needs no lock. */
void engine_lock_free_block(struct engine_lock *lock, void *block, size_t size);

/* Wakes every job in `jobs`, which becomes empty. */
static inline void engine_wake(struct engine_lock *lock, struct list *jobs) {
    for (struct link *link; (link = list_shift(jobs));)
        list_append(&lock->woken, link);
}
