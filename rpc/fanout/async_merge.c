#include "rpc/fanout/async_merge.h"

#include <stdlib.h>

struct async_merge {
    struct container *container; /* Loop thread only. */
    struct offload_job job;      /* While the job runs, the worker owns the fields below. */
    struct merge_plan plan;
    struct schema *schema;
    struct buffer bytes; /* All replies, concatenated. The worker only reads them. */
    struct status status;
    struct string merged;
    size_t reply_count;
    struct text replies[];
};

static void apply(struct offload_job *job) {
    struct async_merge *self = CONTAINER_OF(job, struct async_merge, job);
    char *joined = malloc(self->bytes.length);
    if (!joined) {
        self->status = status_no_memory();
        return;
    }
    buffer_peek(&self->bytes, joined, self->bytes.length);
    for (size_t i = 0, at = 0; i < self->reply_count; at += self->replies[i++].length)
        self->replies[i].data = joined + at;
    self->status = merge_apply(&self->plan, self->replies, self->reply_count, &self->merged);
    free(joined);
}

static void on_applied(struct offload_job *job) {
    container_resume(CONTAINER_OF(job, struct async_merge, job)->container);
}

static void release(struct offload_job *job) {
    struct async_merge *self = CONTAINER_OF(job, struct async_merge, job);
    schema_release(self->schema);
    buffer_clear(&self->bytes);
    status_fini(&self->status);
    string_fini(&self->merged);
    free(self);
}

struct async_merge *async_merge_new(struct container *container, const struct merge_plan *plan,
                                    struct schema *schema) {
    struct async_merge *self = malloc(sizeof *self + container->member_count * sizeof(struct text));
    if (self)
        *self = (struct async_merge){.container = container,
                                     .job = {.loop = container->call.loop,
                                             .work = apply,
                                             .on_done = on_applied,
                                             .release = release},
                                     .plan = *plan,
                                     .schema = schema_retain(schema)};
    return self;
}

void async_merge_release(struct async_merge *self) {
    if (self && !offload_job_cancel(&self->job))
        release(&self->job);
}

void async_merge_add(struct async_merge *self, struct buffer *reply) {
    self->replies[self->reply_count++] = (struct text){.length = reply->length};
    buffer_splice(&self->bytes, reply);
}

void async_merge_start(struct async_merge *self, struct offload *offload) {
    if (offload_job_submit(&self->job, offload))
        return;
    self->job.is_running = true; /* The pool has no thread, so the loop does the work. */
    offload_job_run(&self->job);
}

struct status async_merge_take(struct async_merge *self, struct string *merged) {
    *merged = self->merged;
    self->merged = (struct string){0};
    return status_take(&self->status);
}
