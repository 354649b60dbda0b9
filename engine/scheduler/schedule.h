/* The engine's state, and the state machine that takes a job from its start to its end. Private to
 * engine/. Hold the engine lock, except where noted. */
#pragma once

#include "engine/memory/pin_set.h"
#include "engine/scheduler/device_set.h"
#include "engine/scheduler/job.h"

struct engine {
    /* These are set once. */
    uint64_t identity;
    struct pool *priority_pool, *json_pool;

    /* Any thread may use the rest, holding `lock`. */
    struct engine_lock lock;
    struct device_set device_set;
    struct store store;
    struct file_set *files;              /* The current set, or NULL. */
    struct repository *models;           /* A reference to the current repository, or NULL. */
    int64_t arrivals;                    /* Orders jobs in the devices' queues. */
    struct list copies;                  /* The copies' jobs, from submission to end. */
    struct list starved[PRIORITY_COUNT]; /* Jobs that wait for room, or for the cap on pins. */
    struct list reports;                 /* Tasks to post to jobs' owners after unlocking. */
};

enum job_state {
    JOB_UNSTARTED,
    JOB_WAITING, /* The job is in exactly one list. */
    JOB_RUNNING, /* A worker or a transfer pool has the job. Only that thread may end it. */
    JOB_LENDING, /* The owner of a read or a write is using the job's memory. */
    JOB_ENDED,
};

struct job {
    /* These do not change once the job has started. */
    struct engine *engine;
    struct loop *loop;
    enum job_kind kind;
    const struct op *op;
    size_t largest_output;
    size_t attributes_size; /* Includes replaced attributes, which still cost time and memory. */
    bool is_for_copy;
    uint64_t copy_number;
    char device_name[DEVICE_NAME_SIZE];
    struct text names[OP_MAX_INPUTS];

    struct {
        struct job_owner *owner;
        struct request_stats *stats;
        bool is_submitted, has_reported;
        struct timer timeout;     /* Limits a write's wait for room. */
        size_t written, capacity; /* The bytes in a write's buffer, and the room there. */
        struct budget_account *account;
        size_t charge;              /* The bytes taken from the budget for `account`. */
        struct slot_holder *holder; /* Set while the client is stalled. */
    } own;                          /* Only the job's loop uses these. */

    /* The lock guards the rest. The thread that runs the job uses `call` and the pinned replicas
     * without the lock. */
    enum job_state state;
    struct status status;
    bool is_released, is_planned, is_admitted, is_batchable, has_budget_for_outputs;
    bool has_slot, has_had_slot, may_run_here;
    struct object *inputs[OP_MAX_INPUTS], *outputs[OP_MAX_OUTPUTS];
    size_t output_count;     /* Counts only the named outputs until the job is planned. */
    struct object *replaced; /* The value that a copy replaces, until the copy ends; or NULL. */
    struct link copy_link;   /* In the engine's `copies`. */
    size_t unattributed;     /* The bytes taken from the budget off the loop, for no account. */
    struct local_device *device;
    struct queue_entry entry;           /* In that device's `waiting`. */
    int64_t placed_ns, waited_until_ns; /* The start and end of the wait there, or zero. */
    struct link link;
    struct slot_waiter waiter;
    struct slot_request *slot_request;
    struct task work, report;

    /* These apply while the job waits for memory. */
    struct shortage shortage; /* Empty if the job only yields to another. */
    bool has_lacked_memory, is_delayed_by_newer, is_waiting_to_grow;
    uint64_t first_newer_pin_set;
    size_t wanted_size; /* The size that a write is growing to. */

    /* These apply while the job holds memory for a stalled client. */
    struct device_memory *stalled_on;
    struct share stall;     /* In that memory's `stalled`. */
    struct task preemption; /* Tells the job's loop that the job is the victim. */
    bool has_preemption;    /* That task has been posted, and keeps the job alive. */

    struct pin_set pin_set;
    struct op_call call; /* Last, so that job_new need not zero its operands. */
};

static inline struct job *job_at(struct link *link) {
    return CONTAINER_OF(link, struct job, link);
}

/* The total size of the outputs that the job returns rather than stores. */
static inline size_t job_inline_size(const struct job *job) {
    size_t size = 0;
    for (size_t i = 0; i < job->output_count; i++)
        size += job->outputs[i]->is_inline ? job->outputs[i]->layout.size : 0;
    return size;
}

/* The engine lock's `unlock` callback. */
void schedule_and_unlock(struct engine_lock *lock, struct loop *here);

/* Advances a new job. True if it is so cheap that the caller must unlock and call job_compute. */
MUST_USE bool job_begin(struct job *job);
/* Makes a lending write wait until it has room for `wanted_size`. */
void job_begin_growth(struct job *job);
/* Ends the job with `status`, unless it already has an error. Takes ownership of `status`. */
void job_end(struct job *job, struct status status);
/* Releases an ended job's outputs, which are all that it still holds. */
void job_drop_outputs(struct job *job);
/* Takes a job out of its device's queue, to run in another's batch. False if it has to stay. */
MUST_USE bool job_join_batch(struct job *job);
void job_return_slot(struct job *job);

/* Runs a dispatched job and its batch. Do not hold the lock. `here` is as for engine_unlock. */
void job_compute(struct job *job, struct loop *here);

/* Batches, in batch.c. */

/* Chains compatible queued jobs to a running job's call. Runs on its worker, without the lock. */
void batch_fill(struct job *first);
/* Call this before any job of the batch ends. */
void batch_end(const struct job *first, int64_t began_ns);

/* Memory, in admission.c. */

/* Pins the job's memory, or grows an admitted write to its `wanted_size`. After a success the job
 * must wait for freed memory if `is_admitted` is false or `is_waiting_to_grow` is true. */
MUST_USE struct status job_admit(struct job *job);
/* Releases an admitted job's pins. */
void job_unpin(struct job *job);
void job_stop_growing(struct job *job);

/* Makes the job a candidate for preemption, if it holds memory that other jobs could use. */
void job_note_stall(struct job *job);
void job_clear_stall(struct job *job);
/* For the `preemption` task: whether the job must still be preempted. Moves the starved jobs of the
 * same client behind the others. */
MUST_USE bool job_confirm_victim(struct job *job);
