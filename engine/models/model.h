/* One version of one model. It is a loadable whose state is a session, so the engine loads, pins
 * and evicts it. Any thread may use a model while it holds the repository, or a job that has the
 * model. */
#pragma once

#include "engine/memory/loadable.h"
#include "engine/models/folder.h"
#include "engine/models/model_config.h"
#include "engine/models/model_file.h"
#include "rpc/loop/loop.h"

#include <pthread.h>
#include <stdatomic.h>

enum model_timer {
    TIMER_SUCCESS,
    TIMER_FAIL,
    TIMER_QUEUE,
    TIMER_INPUT,
    TIMER_INFER,
    TIMER_OUTPUT,
    TIMER_COUNT
};

/* The fields of a ModelStatistics. The timers are in the order of InferStatistics. */
struct model_stats {
    _Atomic uint64_t last_inference_ms, inference_count, execution_count;
    struct {
        _Atomic uint64_t count, ns;
    } timers[TIMER_COUNT];
};

struct model {
    /* These are set once. */
    struct loadable loadable;
    struct engine_lock *engine_lock;
    struct model_file file;
    struct model_config config;
    struct string config_text;
    size_t largest_batch; /* In rows. Zero if calls are never batched. */
    size_t version;
    char version_name[NUMBER_TEXT_SIZE + 1];
    char name[OBJECT_NAME_SIZE];

    struct model_stats stats;
    atomic_bool is_unloaded; /* A caller has unloaded the model, and none has used it since. */

    /* The first load sets either of these, holding `lock`, and then its flag. Neither changes
     * again. */
    struct signature signature;
    struct status failure;
    atomic_bool has_signature, has_failed;

    pthread_mutex_t lock; /* Also guards each call's link to its run. */
    struct task freeing;
};

/* Opens the model's file, which may block. A model that cannot be used is made too, with
 * `has_failed` set. `largest_batch` overrides the config's, unless it is zero. Returns NULL when
 * memory runs out. */
struct model *model_new(struct engine_lock *lock, const struct model_entry *entry,
                        size_t largest_batch);

/* Whether `old` can stand in for `model`, with its sessions and statistics. */
bool model_is_same(const struct model *model, const struct model *old);

/* A model that has never been loaded is ready. */
static inline bool model_is_ready(const struct model *model) {
    return !model->has_failed && !model->is_unloaded;
}

/* Returns the status for a call to a model that `has_failed`. */
struct status model_refusal(const struct model *model);

/* Reports the model as an object, with its failure as the status. */
void model_report(const struct model *model, struct object_report *out);

/* The most rows in a batch, or zero. Until the model has a signature, this may be too hopeful. */
size_t model_batch_limit(const struct model *model);

static inline void model_record_time(struct model *model, enum model_timer timer, size_t count,
                                     int64_t ns) {
    atomic_fetch_add_explicit(&model->stats.timers[timer].count, count, memory_order_relaxed);
    atomic_fetch_add_explicit(&model->stats.timers[timer].ns, count * (uint64_t)ns,
                              memory_order_relaxed);
}
