#include "engine/executor.h"

static struct step *step_at(struct link *link) {
    return CONTAINER_OF(link, struct step, link);
}

static void release(struct step *step, const struct status *why) {
    job_release(step->job, why);
    copy_release(step->copy, why);
    step->job = NULL;
    step->copy = NULL;
}

void step_fini(struct step *step, const struct status *why) {
    release(step, why);
    status_fini(&step->status);
}

static void answer(struct executor *self, struct status status) {
    struct step *step = step_at(self->steps.first);
    step->status = status;
    step->device = step->job ? job_device(step->job) : NULL;
    if (status.code != RPC_OK) {
        release(step, &status); /* The output's name must hold the error before on_answer. */
        if (self->poison.code == RPC_OK)
            self->poison = status_copy(&status);
    }
    self->on_answer(self, step);
}

static void on_done(struct job_owner *owner, struct status *status) {
    answer(CONTAINER_OF(owner, struct executor, owner), status_take(status));
}

/* The first step has nothing to run, or must not run. */
static void skip(struct task *task) {
    struct executor *self = CONTAINER_OF(task, struct executor, skip);
    if (step_at(self->steps.first)->kind == STEP_CLEAR)
        status_fini(&self->poison);
    answer(self, status_copy(&self->poison));
}

static void start_first(struct executor *self) {
    const struct step *step = step_at(self->steps.first);
    if (self->poison.code != RPC_OK || step->kind == STEP_WAIT || step->kind == STEP_CLEAR)
        loop_defer(self->loop, &self->skip);
    else if (step->kind == STEP_JOB)
        job_start(step->job, &self->owner);
    else
        copy_start(step->copy, &self->owner);
}

void executor_init(struct executor *self, struct loop *loop,
                   void (*on_answer)(struct executor *executor, struct step *step)) {
    *self = (struct executor){
        .on_answer = on_answer, .loop = loop, .owner.on_done = on_done, .skip.run = skip};
}

void executor_add(struct executor *self, struct step *step) {
    bool starts_now = !self->steps.first && self->poison.code == RPC_OK;
    list_append(&self->steps, &step->link);
    if (step->copy || (step->job && !starts_now)) /* job_start would submit it anyway. */
        job_submit(step->copy ? copy_job(step->copy) : step->job);
    if (self->steps.length == 1)
        start_first(self);
}

struct step *executor_shift(struct executor *self) {
    struct step *step = step_at(list_shift(&self->steps));
    step_fini(step, &(struct status){.code = RPC_CANCELLED});
    if (self->steps.first)
        start_first(self);
    return step;
}

struct step *executor_abandon(struct executor *self, const struct status *why) {
    struct step *step = step_at(self->steps.last);
    link_remove(&step->link);
    step_fini(step, why);
    if (!self->steps.first)
        task_cancel(&self->skip);
    return step;
}

void executor_fini(struct executor *self) {
    CHECK(!self->steps.first);
    status_fini(&self->poison);
}
