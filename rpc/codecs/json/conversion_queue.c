#include "rpc/codecs/json/conversion_queue.h"

#include <pthread.h>
#include <stdlib.h>

/* The number of classes also bounds how deeply yields nest. */
enum { CLASS_COUNT = 32, MAX_SLICE_MS = 1 };

static struct {
    pthread_mutex_t lock;
    struct list waiting[CLASS_COUNT];
    unsigned next_class;
    _Atomic uint32_t occupied; /* A bit for each class that has jobs. Read without the lock. */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static unsigned floor_log2(size_t bytes) {
    return 63 - (unsigned)__builtin_clzll(bytes | 1);
}

static void unlink_job(struct conversion_job *job) {
    link_remove(&job->link);
    if (!queue.waiting[job->size_class].first)
        queue.occupied &= ~(UINT32_C(1) << job->size_class);
}

/* Dequeues the oldest job of the lowest class in the mask `classes`. Returns NULL if that is 0. */
static struct conversion_job *take_lowest(uint32_t classes) {
    if (!classes)
        return NULL;
    struct conversion_job *job =
        CONTAINER_OF(queue.waiting[__builtin_ctz(classes)].first, struct conversion_job, link);
    unlink_job(job);
    return job;
}

/* The pool runs one such task for each job. The queue may be empty if a yield ran the job. */
static void run_next(struct task *task) {
    free(task);
    pthread_mutex_lock(&queue.lock);
    uint32_t later = queue.occupied >> queue.next_class << queue.next_class;
    struct conversion_job *job = take_lowest(later ? later : queue.occupied);
    if (job)
        queue.next_class = (job->size_class + 1) % CLASS_COUNT;
    pthread_mutex_unlock(&queue.lock);
    if (job)
        job->run(job);
}

bool conversion_queue_submit(struct conversion_job *job, struct offload *pool, size_t size,
                             size_t client_bytes) {
    struct task *task = malloc(sizeof *task);
    if (!task)
        return false;
    *task = (struct task){.run = run_next};
    unsigned mean = (floor_log2(size) + floor_log2(size_max(size, client_bytes))) / 2;
    job->size_class = mean < CLASS_COUNT ? mean : CLASS_COUNT - 1;
    job->next_yield_ns = 0;

    pthread_mutex_lock(&queue.lock); /* Stops the task from running before the job is queued. */
    bool is_submitted = pool->submit(pool, task);
    if (is_submitted) {
        list_append(&queue.waiting[job->size_class], &job->link);
        queue.occupied |= UINT32_C(1) << job->size_class;
    }
    pthread_mutex_unlock(&queue.lock);
    if (!is_submitted)
        free(task);
    return is_submitted;
}

bool conversion_queue_withdraw(struct conversion_job *job) {
    pthread_mutex_lock(&queue.lock);
    bool is_waiting = job->link.list != NULL;
    if (is_waiting)
        unlink_job(job);
    pthread_mutex_unlock(&queue.lock);
    return is_waiting;
}

void conversion_queue_yield(struct conversion_job *running) {
    uint32_t lower = (UINT32_C(1) << running->size_class) - 1;
    if (!(queue.occupied & lower))
        return;
    int64_t start_ns = clock_now();
    if (start_ns < running->next_yield_ns)
        return;
    pthread_mutex_lock(&queue.lock);
    struct conversion_job *job = take_lowest(queue.occupied & lower);
    pthread_mutex_unlock(&queue.lock);
    if (!job)
        return;
    job->run(job);
    /* The running job gets a slice of its own before the next yield, so it always finishes. */
    int64_t now_ns = clock_now();
    running->next_yield_ns = now_ns + time_min(now_ns - start_ns, MAX_SLICE_MS * MILLISECOND);
}
