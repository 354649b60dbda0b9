/* A pool of threads that run tasks in order of arrival. Any thread may use it. Its lock is never
 * held while a task runs or a worker is joined (rule L7). Callers must bound the queue. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/loop/offload.h"

enum { POOL_MAX_WORKERS = 256 };

struct pool_settings {
    const char *name;   /* The threads' name, a string literal. */
    size_t min_workers; /* Started by the first task, so an unused pool has no thread. */
    /* Optional. Each worker runs it first, and pool_await returns its error. */
    struct status (*enter)(void *argument);
    void *argument;
};

/* NULL when memory runs out. */
struct pool *pool_new(const struct pool_settings *settings);
/* Stops the pool first. Accepts NULL. */
void pool_free(struct pool *pool);

/* Adds workers until there are `count`, and does not wait for them. */
void pool_grow(struct pool *pool, size_t count);
/* Blocks until every worker has signalled ready or failed (rule L8). Returns the first failure. */
MUST_USE struct status pool_await(struct pool *pool);

/* Borrows `task` until it runs. False if the pool is stopping, or cannot start a thread. */
MUST_USE bool pool_submit(struct pool *pool, struct task *task);
/* Returns pool_submit as an interface that lower layers can use. */
struct offload *pool_offload(struct pool *pool);

/* Blocks until every task has run and every worker is joined (rule L10). One caller at a time. */
void pool_stop(struct pool *pool);
