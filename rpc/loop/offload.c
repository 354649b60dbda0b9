#include "rpc/loop/offload.h"

static void finish(struct task *task) {
    struct offload_job *job = CONTAINER_OF(task, struct offload_job, task);
    job->is_running = false;
    (atomic_exchange(&job->is_cancelled, false) ? job->release : job->on_done)(job);
}

void offload_job_run(struct offload_job *job) {
    if (!job->is_cancelled)
        job->work(job);
    job->task.run = finish;
    loop_post(job->loop, &job->task);
}

static void run(struct task *task) {
    offload_job_run(CONTAINER_OF(task, struct offload_job, task));
}

bool offload_job_submit(struct offload_job *job, struct offload *offload) {
    job->task.run = run;
    job->is_running = offload->submit(offload, &job->task);
    return job->is_running;
}
