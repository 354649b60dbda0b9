/* Reads fields from a first message without delaying the loop: a small message at once, and a large
 * one on the conversion pool. A job belongs to one loop, and may outlive its owner. */
#pragma once

#include "gateway/keys/first_message.h"
#include "rpc/codecs/json/conversion_queue.h"

struct field_job {
    /* The owner fills in these three, and leaves them alone while the job runs. */
    struct first_message message;
    struct field_set fields;
    struct schema *schema; /* A reference or NULL. It owns the message's type. */

    /* The rest is private. */
    void (*on_done)(void *owner, struct status status);
    void *owner;
    struct task step;
    struct offload_job offloaded;
    struct conversion_job queued;
    struct json_progress progress;
    struct status status;
};

/* `on_done` takes the status of first_message_read. Returns NULL when memory runs out. */
struct field_job *field_job_new(struct loop *loop,
                                void (*on_done)(void *owner, struct status status), void *owner);
/* Call it once. on_done fires once, from inside this function if the message is small. */
void field_job_start(struct field_job *job, struct offload *pool, const struct request *request);
/* on_done does not fire afterwards. The job's results stay valid. */
void field_job_cancel(struct field_job *job);
/* Cancels the job and frees it, or leaves that to the end of its run. Accepts NULL. */
void field_job_free(struct field_job *job);
