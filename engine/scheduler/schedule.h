/* Takes jobs from their start to their end. Private to engine/. Hold the engine's lock, except
 * where it says otherwise. */
#pragma once

#include "engine/memory/pin_set.h"
#include "engine/scheduler/job.h"
#include "engine/scheduler/state.h"

enum job_state {
    JOB_UNSTARTED,
    JOB_WAITING, /* In exactly one list. */
    JOB_RUNNING, /* A worker or a lane has it. Only that thread may end it. */
    JOB_LENDING, /* A read or a write whose owner has its memory. */
    JOB_ENDED,
};

struct job {
    /* Fixed by the time that it starts. */
    struct engine *engine;
    struct loop *loop;
    enum job_kind kind;
    const struct op *op;
    size_t largest_output;
    size_t attributes_size; /* With repeats, each of which costs a search and leaves its text. */
    bool is_for_copy;
    uint64_t copy_number;
    char placement[DEVICE_NAME_SIZE];
    struct text names[OP_MOST_INPUTS];

    struct {
        struct job_owner *owner;
        struct request_stats *stats;
        bool is_submitted, has_reported;
        struct timer patience;
        size_t written, capacity; /* Of a write's buffer. */
        struct budget_account *account;
        size_t charge;              /* Taken from the budget, for `account`. */
        struct slot_holder *holder; /* While its client is stalled. */
    } own;                          /* Its loop only. */

    /* The rest is shared, under the lock. The thread that runs it may use `call` and the claim's
     * replicas without. */
    enum job_state state;
    struct status status;
    bool is_released, is_planned, is_admitted, is_batchable;
    bool has_slot, has_had_slot, may_run_here;
    struct object *inputs[OP_MOST_INPUTS], *outputs[OP_MOST_OUTPUTS];
    size_t output_count;     /* Only the named outputs, until the job is planned. */
    size_t state_size;       /* Of the op's state, once a load has found no room for it. */
    struct object *replaced; /* By a copy, until it ends; or NULL. */
    struct link copy_link;   /* In the engine's `copies`. */
    size_t unattributed;     /* Taken from the budget for no account, away from its loop. */
    struct local_device *device;
    struct queue_entry entry; /* In that device's `waiting`. */
    int64_t placed_ns;        /* Zero until it is placed. */
    int64_t waited_until_ns;  /* Zero until it then stops waiting. */
    struct link link;
    struct slot_waiter waiter;
    struct slot_request *slot_request;
    struct task work, report;

    /* While it waits for memory. */
    struct shortage shortage; /* None, if it only lets another go first. */
    bool has_lacked_memory, is_delayed_by_newer, is_waiting_to_grow;
    uint64_t first_newer_pin_set;
    size_t wanted_size; /* Of a write that grows. */

    /* While it holds memory for a stalled client. */
    struct device_memory *stalled_on;
    struct share stall; /* In that device's `stalled`. */
    struct task notice; /* Tells its loop that it is the device's victim. */
    bool has_notice;    /* In the mail, which keeps the job alive. */

    struct op_call call;
    struct pin_set pin_set; /* Last, so that it need not be zeroed. */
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

/* Takes the job as far as it can go. True if it is so small that the caller is to unlock and then
 * run it, with job_compute. */
MUST_USE bool job_begin(struct job *job);

/* Makes a write that has its room wait for `wanted_size`. */
void job_begin_growth(struct job *job);

/* Ends it with `status`, which it takes, unless it has failed already. */
void job_end(struct job *job, struct status status);

/* Releases an ended job's outputs, which are all that it still holds. */
void job_drop_outputs(struct job *job);

/* Takes a job out of its device's queue, to run in another's batch. False if it has to stay. */
MUST_USE bool job_join_batch(struct job *job);

void job_return_slot(struct job *job);

/* Runs a dispatched job and its batch. Without the lock. `here` is as for engine_unlock. */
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

/* Lists the job among its device's stalled ones, if it holds memory that others could use. */
void job_note_stall(struct job *job);
void job_clear_stall(struct job *job);
/* When its notice arrives: whether it must still give way. Its client's waiting jobs go behind the
 * others. */
MUST_USE bool job_confirm_victim(struct job *job);
