/* Runs steps one after another, in the order of their arrival. A step's names are bound when it is
 * added, so a client need not wait for one answer before it sends the next step.
 *
 * A failure poisons the executor: each later step gets that failure and does not run, up to the
 * next clear. A clear takes effect in its turn, when all before it have ended, so no failure from
 * before it can come after it (rule L4). An executor belongs to one loop. */
#pragma once

#include "engine/copy.h"

enum step_kind { STEP_JOB, STEP_COPY, STEP_WAIT, STEP_CLEAR };

/* Embedded by the executor's owner, who sets the first three fields. */
struct step {
    enum step_kind kind;
    struct job *job;   /* For STEP_JOB, or NULL once it has failed. */
    struct copy *copy; /* For STEP_COPY, likewise. */
    struct status status;
    const char *device; /* Where its op was placed, once it has ended; or NULL. */
    struct link link;
};

struct executor {
    /* The first step has ended with `step->status`. Nothing more happens until executor_shift. From
     * the task queue. */
    void (*on_answer)(struct executor *executor, struct step *step);

    /* The rest is private, but for reading. */
    struct loop *loop;
    struct list steps;
    struct status poison;
    struct job_owner owner;
    struct task skip;
};

void executor_init(struct executor *executor, struct loop *loop,
                   void (*on_answer)(struct executor *executor, struct step *step));

/* Takes the step's job or copy, submits it, and borrows the step. */
void executor_add(struct executor *executor, struct step *step);

/* Gives back the step that was answered, its job released, and goes on to the next. */
struct step *executor_shift(struct executor *executor);

/* Gives back the last step, released with `why`. */
struct step *executor_abandon(struct executor *executor, const struct status *why);

/* It must have no steps. */
void executor_fini(struct executor *executor);

/* Releases the job or copy of a step that is in no executor. */
void step_fini(struct step *step, const struct status *why);
