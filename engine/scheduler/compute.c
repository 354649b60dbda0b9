/* Runs a job on a worker, and then downloads an accelerator's outputs on its transfer pool. */
#include "engine/devices/failure.h"
#include "engine/scheduler/schedule.h"

static struct job *next_in_batch(const struct job *job) {
    return job->call.next ? CONTAINER_OF(job->call.next, struct job, call) : NULL;
}

/* Goes through the pin set, because reading the object's list of replicas needs the lock. */
static void find_buffers(const struct job *job, const struct object *object, struct operand *out) {
    for (size_t i = 0; i < job->pin_set.count; i++) {
        const struct pin *pin = &job->pin_set.pins[i];
        if (pin->object == object && pin->is_home)
            out->host = pin->replica->buffer;
        if (pin->object == object && pin->memory == &job->device->memory)
            out->buffer = pin->replica->buffer;
    }
    if (job->device->driver->is_host)
        out->host = out->buffer = out->buffer ? out->buffer : out->host;
}

static struct status prepare(struct job *job) {
    struct status status = {0};
    struct op_call *call = &job->call;
    for (size_t i = 0; i < job->pin_set.count && status.code == RPC_OK; i++) {
        const struct pin *pin = &job->pin_set.pins[i];
        if (pin->is_output)
            status = replica_allocate(pin->replica);
    }
    for (size_t i = 0; i < call->input_count; i++)
        find_buffers(job, job->inputs[i], &call->inputs[i]);
    for (size_t i = 0; i < call->output_count; i++)
        find_buffers(job, job->outputs[i], &call->outputs[i]);
    call->driver = job->device->driver;
    call->context = job->device->info.context;
    return status;
}

static void download(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, work);
    struct engine *engine = job->engine;
    const struct op_call *call = &job->call;
    struct status status = {0};
    for (size_t i = 0; i < call->output_count && status.code == RPC_OK; i++)
        status = call->driver->download(call->context, call->outputs[i].buffer,
                                        call->outputs[i].host, call->outputs[i].layout->size);
    engine_lock(&engine->lock);
    job_end(job, status);
    engine_unlock(&engine->lock, NULL);
}

/* Returns the slot before the download, so that the next job computes meanwhile. */
static void finish(struct job *job, const struct status *status) {
    struct local_device *device = job->device;
    job_return_slot(job);
    job->work.run = download;
    if (job->call.status.code != RPC_OK)
        status = &job->call.status;
    if (status->code != RPC_OK || job->is_released || device->driver->is_host || job->op->uses_host)
        job_end(job, status_copy(status));
    else if (!pool_submit(device->memory.transfer_pool, &job->work))
        job_end(job, failure_of_thread());
}

void job_compute(struct job *job, struct loop *here) {
    struct engine *engine = job->engine;
    struct status status = {0};
    bool is_wanted = false;
    if (job->is_batchable)
        batch_fill(job);
    int64_t began_ns = job->is_batchable ? clock_now() : 0;
    for (struct job *each = job; each && status.code == RPC_OK; each = next_in_batch(each)) {
        status = prepare(each);
        is_wanted |= !each->call.is_cancelled;
    }
    if (status.code == RPC_OK && is_wanted)
        status = job->op->run(&job->call);
    engine_lock(&engine->lock);
    if (job->is_batchable)
        batch_end(job, began_ns);
    for (; job; job = next_in_batch(job))
        finish(job, &status);
    engine_unlock(&engine->lock, here);
    status_fini(&status);
}
