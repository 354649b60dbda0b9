#include "engine/devices/pool.h"

#include "rpc/base/log.h"
#include "rpc/base/memory.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

struct pool {
    struct pool_settings settings;
    struct offload offload;
    struct {
        pthread_mutex_t lock;
        pthread_cond_t has_work, has_signalled;
        struct list tasks;
        pthread_t workers[POOL_MAX_WORKERS];
        size_t worker_count, signalled_count;
        struct status failure;
        bool is_stopping;
    } shared; /* Any thread, holding `lock`. */
};

static bool submit_offloaded(struct offload *offload, struct task *task) {
    return pool_submit(CONTAINER_OF(offload, struct pool, offload), task);
}

struct offload *pool_offload(struct pool *pool) {
    return &pool->offload;
}

struct pool *pool_new(const struct pool_settings *settings) {
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->settings = *settings;
    pool->offload.submit = submit_offloaded;
    pthread_mutex_init(&pool->shared.lock, NULL);
    pthread_cond_init(&pool->shared.has_work, NULL);
    pthread_cond_init(&pool->shared.has_signalled, NULL);
    return pool;
}

void pool_free(struct pool *pool) {
    if (!pool)
        return;
    pool_stop(pool);
    status_fini(&pool->shared.failure);
    pthread_cond_destroy(&pool->shared.has_signalled);
    pthread_cond_destroy(&pool->shared.has_work);
    pthread_mutex_destroy(&pool->shared.lock);
    free(pool);
}

static void note_status(struct pool *pool, struct status status) {
    if (pool->shared.failure.code == RPC_OK)
        pool->shared.failure = status_take(&status);
    status_fini(&status);
}

/* Blocks for a task. Returns NULL once the pool is stopping and has no task left. */
static struct task *next_task(struct pool *pool) {
    pthread_mutex_lock(&pool->shared.lock);
    while (!pool->shared.tasks.first && !pool->shared.is_stopping)
        pthread_cond_wait(&pool->shared.has_work, &pool->shared.lock);
    struct link *link = list_shift(&pool->shared.tasks);
    pthread_mutex_unlock(&pool->shared.lock);
    return link ? CONTAINER_OF(link, struct task, link) : NULL;
}

/* A worker whose `enter` failed still runs tasks, so that none is left in the queue. */
static void *work(void *argument) {
    struct pool *pool = argument;
    const struct pool_settings *settings = &pool->settings;
    pthread_setname_np(pthread_self(), settings->name);
    /* LLVM, inside PoCL, replaces the signal stack, and AddressSanitizer would unmap that. */
    stack_t signal_stack;
    sigaltstack(NULL, &signal_stack);
    struct status status =
        settings->enter ? settings->enter(settings->argument) : (struct status){0};
    pthread_mutex_lock(&pool->shared.lock);
    note_status(pool, status);
    pool->shared.signalled_count++;
    pthread_cond_broadcast(&pool->shared.has_signalled);
    pthread_mutex_unlock(&pool->shared.lock);
    for (struct task *task; (task = next_task(pool));)
        task->run(task);
    budget_trim();
    sigaltstack(&signal_stack, NULL);
    memory_trim();
    return NULL;
}

static void add_workers(struct pool *pool, size_t count) {
    count = pool->shared.is_stopping ? 0 : size_min(count, POOL_MAX_WORKERS);
    for (size_t *index = &pool->shared.worker_count; *index < count; ++*index) {
        int error = pthread_create(&pool->shared.workers[*index], NULL, work, pool);
        if (error) {
            note_status(pool, status_new(RPC_FAILED_PRECONDITION, "cannot start a thread: %s",
                                         errno_text(error)));
            return;
        }
    }
}

void pool_grow(struct pool *pool, size_t count) {
    pthread_mutex_lock(&pool->shared.lock);
    add_workers(pool, count);
    pthread_mutex_unlock(&pool->shared.lock);
}

struct status pool_await(struct pool *pool) {
    pthread_mutex_lock(&pool->shared.lock);
    while (pool->shared.signalled_count < pool->shared.worker_count)
        pthread_cond_wait(&pool->shared.has_signalled, &pool->shared.lock);
    struct status status = status_take(&pool->shared.failure);
    pthread_mutex_unlock(&pool->shared.lock);
    return status;
}

bool pool_submit(struct pool *pool, struct task *task) {
    pthread_mutex_lock(&pool->shared.lock);
    add_workers(pool, pool->settings.min_workers);
    bool is_taken = pool->shared.worker_count && !pool->shared.is_stopping;
    if (is_taken) {
        list_append(&pool->shared.tasks, &task->link);
        pthread_cond_signal(&pool->shared.has_work);
    }
    pthread_mutex_unlock(&pool->shared.lock);
    return is_taken;
}

void pool_stop(struct pool *pool) {
    pthread_mutex_lock(&pool->shared.lock);
    size_t count = pool->shared.is_stopping ? 0 : pool->shared.worker_count;
    pool->shared.is_stopping = true; /* `workers` no longer changes. */
    pthread_cond_broadcast(&pool->shared.has_work);
    pthread_mutex_unlock(&pool->shared.lock);
    for (size_t i = 0; i < count; i++)
        pthread_join(pool->shared.workers[i], NULL);
}
