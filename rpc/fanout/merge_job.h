/* One piece of a fan-out's merging or paging. A large one runs on a worker thread. A job owns or
 * retains all that it reads, so its fan-out may end and be freed meanwhile. Call these functions
 * only on the fan-out's loop. */
#pragma once

#include "rpc/loop/offload.h"
#include "rpc/merge/paging.h"

enum merge_job_kind {
    MERGE_JOB_REPLIES,            /* merge_apply on the inputs, with `paging.page`. */
    MERGE_JOB_REQUEST,            /* merge_read_page, with the input as the body if there is one. */
    MERGE_JOB_COMPRESSED_REQUEST, /* merge_read_page on a compressed gRPC message. */
};

struct merge_job {
    /* The owner sets these before merge_job_run. */
    enum merge_job_kind kind;
    struct paged_request paging; /* Except its `body` and `query`. */
    struct string query;
    void (*on_done)(struct merge_job *job); /* From the loop. May free the job. */
    void *argument;

    /* The result, which the owner may take. A request's is in `paging`. */
    struct status status;
    struct string merged;

    struct buffer bytes; /* The inputs, end to end. The worker only reads them. */

    /* The rest is private. */
    struct offload_job job;
    struct merge_plan *plan;
    size_t message_size;
    size_t input_count;
    struct text inputs[];
};

/* Retains `plan`. Returns NULL when memory runs out. */
struct merge_job *merge_job_new(struct loop *loop, struct merge_plan *plan, size_t message_size,
                                size_t max_inputs);
/* After this, on_done does not fire. Accepts NULL. */
void merge_job_free(struct merge_job *job);

/* Takes the buffer's bytes. */
void merge_job_add(struct merge_job *job, struct buffer *input);

/* Returns true if the result is ready at once. Otherwise on_done fires. `offload` may be NULL. */
MUST_USE bool merge_job_run(struct merge_job *job, struct offload *offload);
