#include "rpc/codecs/json/converter.h"

#include "rpc/base/memory.h"
#include "rpc/call/usage.h"
#include "rpc/codecs/json/conversion_queue.h"
#include "rpc/protobuf/schema_refresh.h"

enum {
    MAX_INLINE_SIZE = 1024,
    MESSAGE_OVERHEAD = 16, /* Makes empty messages count towards MAX_INLINE_SIZE. */
    /* Time per byte varies a hundredfold with the contents, so a step is limited by the clock. */
    MAX_STEP_NS = 500000,
    MAX_REFRESHES = 8, /* For each message. A newly resolved Any may contain another. */
};

/* One message's conversion. On the pool it owns all its inputs, so it may outlive its converter. */
struct conversion {
    struct converter *converter; /* Loop thread only. Invalid once `job` is cancelled. */
    struct task step;
    struct offload_job job;
    struct conversion_job queued; /* The job's place in the conversion queue. */
    struct schema *schema;        /* A reference, held for work on the pool. */
    struct json_progress progress;
    int64_t step_end_ns;

    convert_fn *convert;
    const struct proto_method *method;
    struct json_options options;
    struct buffer message; /* Holds `input`. */
    struct slice input;
    struct status status;
    struct string output;

    struct unknowns unknowns;
    struct schema_refresh refresh;
    size_t refreshes_left;
    bool is_output_dropped;
    char parameters[];
};

static void conversion_free(struct conversion *self) {
    buffer_clear(&self->message);
    status_fini(&self->status);
    string_fini(&self->output);
    schema_release(self->schema);
    schema_refresh_cancel(&self->refresh);
    unknowns_fini(&self->unknowns);
    memory_free(self);
}

/* `may_continue` may be NULL. */
static void convert(struct conversion *self, bool (*may_continue)(struct json_progress *)) {
    self->progress.may_continue = may_continue;
    self->options.progress = may_continue ? &self->progress : NULL;
    self->options.unknowns = self->refreshes_left ? &self->unknowns : NULL;
    self->is_output_dropped = false;
    unknowns_fini(&self->unknowns);
    output_rewind(&self->output, 0);
    status_fini(&self->status);
    self->status =
        self->convert(self->method, slice_text(self->input), self->options, &self->output);
}

static void report(struct conversion *self) {
    struct converter *converter = self->converter;
    struct buffer output = {.account = converter->request->account};
    buffer_clear(&self->message);
    if (self->status.code == RPC_OK && !buffer_add_string(&output, &self->output))
        self->status = status_no_memory();
    converter->on_result(converter, &self->status, &output);
    buffer_clear(&output);
    converter->current = NULL;
    conversion_free(self);
}

static void report_async(struct conversion *self) {
    struct converter *converter = self->converter;
    report(self);
    converter->converted_inline = 0;
    converter->on_idle(converter);
}

/* Refreshing the schema. The bool functions below return true if the result is ready. */

static bool start(struct conversion *self);

static bool apply_refresh(struct conversion *self) {
    struct converter *converter = self->converter;
    struct schema *newer = self->refresh.newer;
    const struct proto_method *method =
        newer ? proto_pool_method(newer->pool, self->method->path) : NULL;
    self->refresh.newer = NULL;
    schema_release(method ? converter->newer : newer);
    if (method) {
        converter->schema = converter->newer = newer;
        converter->method = self->method = method;
    }
    self->refreshes_left = method ? self->refreshes_left - 1 : 0;
    return method || self->unknowns.has_skipped || self->is_output_dropped ? start(self) : true;
}

static void on_refreshed(struct schema_refresh *refresh) {
    struct conversion *self = CONTAINER_OF(refresh, struct conversion, refresh);
    if (apply_refresh(self))
        report_async(self);
}

static bool resolve_unknowns(struct conversion *self) {
    const struct converter *converter = self->converter;
    if (unknowns_are_empty(&self->unknowns) && !self->unknowns.has_skipped)
        return true;
    if (schema_refresh_start(&self->refresh, converter->schema, &self->unknowns, self->job.loop,
                             converter->request))
        return apply_refresh(self);
    self->is_output_dropped = self->output.length > 0; /* The output is not budgeted. */
    string_fini(&self->output);
    return false;
}

/* Converting on the pool. */

static void on_converted(struct offload_job *job) {
    struct conversion *self = CONTAINER_OF(job, struct conversion, job);
    if (resolve_unknowns(self))
        report_async(self);
}

static void release(struct offload_job *job) {
    conversion_free(CONTAINER_OF(job, struct conversion, job));
}

static bool yield_and_check_cancel(struct json_progress *progress) {
    struct conversion *self = CONTAINER_OF(progress, struct conversion, progress);
    conversion_queue_yield(&self->queued);
    return !self->job.is_cancelled;
}

static void convert_on_pool(struct offload_job *job) {
    convert(CONTAINER_OF(job, struct conversion, job), yield_and_check_cancel);
}

static void on_dequeued(struct conversion_job *queued) {
    offload_job_run(&CONTAINER_OF(queued, struct conversion, queued)->job);
}

/* Returns true if the result is ready, which happens only if the pool has no thread. */
static bool submit(struct conversion *self) {
    const struct converter *converter = self->converter;
    size_t client_bytes = usage_client_bytes(converter->request->usage);
    schema_release(self->schema);
    self->schema = schema_retain(converter->schema);
    self->job.is_running = conversion_queue_submit(&self->queued, converter->offload,
                                                   self->input.length, client_bytes);
    if (self->job.is_running)
        return false;
    convert(self, NULL);
    return resolve_unknowns(self);
}

/* Converting on the loop. */

static bool has_time_left(struct json_progress *progress) {
    const struct conversion *self = CONTAINER_OF(progress, struct conversion, progress);
    return loop_now(self->job.loop) < self->step_end_ns;
}

static void convert_in_step(struct task *task) {
    struct conversion *self = CONTAINER_OF(task, struct conversion, step);
    self->step_end_ns = loop_after(self->job.loop, MAX_STEP_NS);
    convert(self, has_time_left);
    if (self->status.code == RPC_CANCELLED ? submit(self) : resolve_unknowns(self))
        report_async(self);
}

/* Returns true if the result is ready. */
static bool start(struct conversion *self) {
    struct converter *converter = self->converter;
    if (converter->always_offloads)
        return submit(self);
    converter->converted_inline +=
        MESSAGE_OVERHEAD + self->input.length + self->options.parameters.length;
    if (converter->converted_inline <= MAX_INLINE_SIZE) {
        convert(self, NULL);
        return resolve_unknowns(self);
    }
    if (self->input.length >= CONVERTER_POOL_FROM)
        return submit(self);
    loop_defer_step(self->job.loop, &self->step);
    return false;
}

void converter_take(struct converter *converter, struct buffer *message,
                    struct json_position origin) {
    CHECK(!converter->current);
    struct slice input;
    struct text parameters = converter->parameters;
    struct conversion *self =
        buffer_flatten(message, &input) ? memory_allocate(sizeof *self + parameters.length) : NULL;
    if (!self) {
        struct status failure = status_no_memory();
        buffer_clear(message);
        converter->on_result(converter, &failure, &(struct buffer){0});
        status_fini(&failure);
        return;
    }
    *self = (struct conversion){
        .converter = converter,
        .step.run = convert_in_step,
        .job = {.loop = converter->loop,
                .work = convert_on_pool,
                .on_done = on_converted,
                .release = release},
        .queued.run = on_dequeued,
        .convert = converter->convert,
        .method = converter->method,
        .options = {.style = converter->json,
                    .field = converter->field,
                    .max_size = converter->message_size,
                    .origin = origin,
                    .parameters = {self->parameters, parameters.length}},
        .input = input,
        .refresh.on_done = on_refreshed,
        .refreshes_left = converter->schema && converter->schema->source ? MAX_REFRESHES : 0};
    if (parameters.length)
        memcpy(self->parameters, parameters.data, parameters.length);
    buffer_splice(&self->message, message);
    if (start(self))
        report(self);
    else
        converter->current = self;
}

void converter_stop(struct converter *converter) {
    struct conversion *self = converter->current;
    converter->current = NULL;
    if (!self || (offload_job_cancel(&self->job) && !conversion_queue_withdraw(&self->queued)))
        return;
    task_cancel(&self->step);
    conversion_free(self);
}

void converter_fini(struct converter *converter) {
    converter_stop(converter);
    schema_release(converter->newer);
}
