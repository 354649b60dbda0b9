#include "gateway/keys/field_job.h"

#include "rpc/base/memory.h"
#include "rpc/call/usage.h"

/* Up to the first size, reading costs less than the rest of a call. Up to the second, it is one
 * step of the loop. */
enum { LARGEST_AT_ONCE = 2 << 10, LARGEST_ON_LOOP = LOOP_STEP_SIZE };

static struct field_job *job_of(struct offload_job *offloaded) {
    return CONTAINER_OF(offloaded, struct field_job, offloaded);
}

static void destroy(struct field_job *job) {
    first_message_fini(&job->message);
    field_set_fini(&job->fields);
    schema_release(job->schema);
    status_fini(&job->status);
    memory_free(job);
}

static void read_on_loop(struct task *task) {
    struct field_job *job = CONTAINER_OF(task, struct field_job, step);
    job->on_done(job->owner, first_message_read(&job->message, &job->fields, NULL));
}

static bool yield_and_check_cancel(struct json_progress *progress) {
    struct field_job *job = CONTAINER_OF(progress, struct field_job, progress);
    conversion_queue_yield(&job->queued);
    return !job->offloaded.is_cancelled;
}

static void read_on_pool(struct offload_job *offloaded) {
    struct field_job *job = job_of(offloaded);
    job->status = first_message_read(&job->message, &job->fields, &job->progress);
}

static void on_dequeued(struct conversion_job *queued) {
    offload_job_run(&CONTAINER_OF(queued, struct field_job, queued)->offloaded);
}

static void on_read(struct offload_job *offloaded) {
    struct field_job *job = job_of(offloaded);
    job->on_done(job->owner, status_take(&job->status));
}

static void on_cancelled(struct offload_job *offloaded) {
    if (!job_of(offloaded)->owner)
        destroy(job_of(offloaded));
}

struct field_job *field_job_new(struct loop *loop,
                                void (*on_done)(void *owner, struct status status), void *owner) {
    struct field_job *job = memory_allocate(sizeof *job);
    if (job)
        *job = (struct field_job){.on_done = on_done,
                                  .owner = owner,
                                  .step.run = read_on_loop,
                                  .offloaded = {.loop = loop,
                                                .work = read_on_pool,
                                                .on_done = on_read,
                                                .release = on_cancelled},
                                  .queued.run = on_dequeued,
                                  .progress.may_continue = yield_and_check_cancel};
    return job;
}

void field_job_start(struct field_job *job, struct offload *pool, const struct request *request) {
    size_t cost = first_message_cost(&job->message);
    size_t client_bytes = usage_client_bytes(request->usage);
    if (cost <= LARGEST_AT_ONCE) {
        read_on_loop(&job->step);
    } else if (cost <= LARGEST_ON_LOOP) {
        loop_defer_step(job->offloaded.loop, &job->step);
    } else {
        job->offloaded.is_running = true;
        if (conversion_queue_submit(&job->queued, pool, cost, client_bytes))
            return;
        job->offloaded.is_running = false;
        job->on_done(job->owner, status_no_memory());
    }
}

void field_job_cancel(struct field_job *job) {
    task_cancel(&job->step);
    if (job->offloaded.is_running && conversion_queue_withdraw(&job->queued))
        job->offloaded.is_running = false;
    offload_job_cancel(&job->offloaded);
}

void field_job_free(struct field_job *job) {
    if (!job)
        return;
    field_job_cancel(job);
    job->owner = NULL;
    if (!job->offloaded.is_running)
        destroy(job);
}
