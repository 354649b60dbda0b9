/* The engine from inside. Private to engine/.
 *
 * One lock guards all of it: the devices, the objects, their replicas, and each job from its
 * submission to its end. It is held only for bookkeeping, never for a copy, a read, an op or an
 * owner's callback. Holding it, one may take a device's or a pool's lock, but not the reverse.
 *
 * A job that cannot go on waits in one list. Whatever changes that list's subject wakes it, and
 * engine_unlock takes each woken job as far as it can go. So nothing is scheduled recursively, and
 * no wake-up can be lost between a check and a wait. */
#pragma once

#include "engine/memory/files.h"
#include "engine/memory/store.h"
#include "engine/scheduler/device_set.h"

#include <pthread.h>

/* Unmapping more than this takes too long to do under the lock, or on a reactor. */
enum { LARGEST_FREED_AT_ONCE = 1 << 20 };

struct engine {
    /* Set once. */
    uint64_t identity;
    struct pool *urgent, *conversions;
    struct pool *housekeeping; /* Finds devices, and frees large blocks. */

    /* The rest is shared: any thread, holding `lock`. */
    pthread_mutex_t lock;
    struct device_set device_set;
    struct store store;
    struct file_set *files; /* Those in force, or NULL. */
    int64_t arrivals;       /* Orders jobs in the devices' queues. */
    struct list copies;     /* Of the jobs that write them, from submission to end. */
    struct list pin_sets;   /* Those that are held, oldest first. */
    uint64_t pin_sets_taken, pin_set_passes;
    struct list woken;                   /* Of jobs. */
    struct list starved[PRIORITY_COUNT]; /* Of jobs that wait for room, or for the pins' cap. */
    bool has_freed_memory;               /* Which wakes those. */
    struct list reports;                 /* Tasks to mail to jobs' owners, after unlocking. */
};

static inline void engine_lock(struct engine *engine) {
    pthread_mutex_lock(&engine->lock);
}

/* Advances the woken jobs, unlocks, then sends the reports. `here` is this thread's loop or NULL.
 */
void engine_unlock(struct engine *engine, struct loop *here);

/* Empties a list of jobs. */
static inline void engine_wake(struct engine *engine, struct list *jobs) {
    for (struct link *link; (link = list_shift(jobs));)
        list_append(&engine->woken, link);
}
