#include "rpc/fanout/merge_job.h"

#include "rpc/grpc/message.h"

#include <stdlib.h>

/* Merging costs far more for each byte than copying does. */
enum { MERGE_OFFLOAD_FROM = OFFLOAD_FROM / 4 };

static struct merge_job *merge_job_of(struct offload_job *job) {
    return CONTAINER_OF(job, struct merge_job, job);
}

static struct status read_page(struct merge_job *self) {
    struct string inflated = {0};
    struct status status = {0};
    self->paging.query = string_text(&self->query);
    self->paging.body = self->input_count ? self->inputs[0] : (struct text){0};
    if (self->kind == MERGE_JOB_COMPRESSED_REQUEST) {
        status = grpc_inflate(self->paging.body, self->message_size, &inflated);
        self->paging.body = string_text(&inflated);
    }
    if (status.code == RPC_OK)
        status = merge_read_page(self->plan, self->message_size, &self->paging);
    string_fini(&inflated);
    return status;
}

static void work(struct offload_job *job) {
    struct merge_job *self = merge_job_of(job);
    struct text all = slice_text(buffer_next(&self->bytes, (struct slice){0}));
    char *joined = NULL;
    if (all.length < self->bytes.length) {
        if (!(all.data = joined = malloc(self->bytes.length))) {
            self->status = status_no_memory();
            return;
        }
        buffer_peek(&self->bytes, joined, self->bytes.length);
    }
    for (size_t i = 0, at = 0; i < self->input_count; at += self->inputs[i++].length)
        self->inputs[i].data = all.data + at;
    self->status = self->kind == MERGE_JOB_REPLIES
                       ? merge_apply(self->plan, self->paging.page, self->inputs, self->input_count,
                                     self->message_size, &self->merged)
                       : read_page(self);
    free(joined);
}

static void on_done(struct offload_job *job) {
    merge_job_of(job)->on_done(merge_job_of(job));
}

static void release(struct offload_job *job) {
    struct merge_job *self = merge_job_of(job);
    merge_plan_release(self->plan);
    buffer_clear(&self->bytes);
    status_fini(&self->status);
    string_fini(&self->query);
    string_fini(&self->merged);
    string_fini(&self->paging.new_body);
    string_fini(&self->paging.new_query);
    free(self);
}

struct merge_job *merge_job_new(struct loop *loop, struct merge_plan *plan, size_t message_size,
                                size_t max_inputs) {
    struct merge_job *self = malloc(sizeof *self + max_inputs * sizeof(struct text));
    if (self)
        *self = (struct merge_job){
            .job = {.loop = loop, .work = work, .on_done = on_done, .release = release},
            .plan = merge_plan_retain(plan),
            .message_size = message_size};
    return self;
}

void merge_job_free(struct merge_job *self) {
    if (self && !offload_job_cancel(&self->job))
        release(&self->job);
}

void merge_job_add(struct merge_job *self, struct buffer *input) {
    self->inputs[self->input_count++] = (struct text){.length = input->length};
    buffer_splice(&self->bytes, input);
}

bool merge_job_run(struct merge_job *self, struct offload *offload) {
    size_t limit =
        self->kind == MERGE_JOB_COMPRESSED_REQUEST ? GRPC_COMPRESSED_STEP_SIZE : MERGE_OFFLOAD_FROM;
    if (offload && self->bytes.length >= limit && offload_job_submit(&self->job, offload))
        return false;
    work(&self->job);
    return true;
}
