/* An executor runs steps one at a time, in order of arrival. A step's names are bound when it is
 * added, so a client need not wait for one answer before it sends the next step.
 *
 * A failure poisons the executor: each later step fails with the same status and does not run, up
 * to the next STEP_CLEAR. A clear takes effect once all earlier steps have ended, so an earlier
 * failure cannot poison later steps (rule L4). An executor belongs to one loop. */
#pragma once

#include "engine/copy.h"

enum step_kind { STEP_JOB, STEP_COPY, STEP_WAIT, STEP_CLEAR };

/* Embedded by the executor's owner, who sets the first three fields. */
struct step {
    enum step_kind kind;
    struct job *job;   /* For STEP_JOB. NULL once the step has failed. */
    struct copy *copy; /* For STEP_COPY. NULL once the step has failed. */
    struct status status;
    const char *device; /* The device of an op that was placed and has ended, or NULL. */
    struct link link;
};

struct executor {
    /* Runs from the task queue when the first step has ended with `step->status`. The executor then
     * waits for executor_shift. */
    void (*on_answer)(struct executor *executor, struct step *step);

    /* The owner may read the rest, but not write it. */
    struct loop *loop;
    struct list steps;
    struct status poison;
    struct job_owner owner;
    struct task skip;
};

void executor_init(struct executor *executor, struct loop *loop,
                   void (*on_answer)(struct executor *executor, struct step *step));

/* Borrows the step, takes ownership of its job or copy, and submits that. */
void executor_add(struct executor *executor, struct step *step);

/* Removes and returns the answered step, releases its job or copy, and starts the next step. */
struct step *executor_shift(struct executor *executor);

/* Removes and returns the last step, and releases its job or copy with `why`. */
struct step *executor_abandon(struct executor *executor, const struct status *why);

/* The executor must have no steps. */
void executor_fini(struct executor *executor);

/* Releases the job or copy of a step that is in no executor. */
void step_fini(struct step *step, const struct status *why);
