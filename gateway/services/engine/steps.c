#include "gateway/services/engine/steps.h"

#include "engine/messages.h"
#include "gateway/services/engine/peers.h"
#include "rpc/base/memory.h"
#include "rpc/call/usage.h"

/* An executor reads no further ahead than this. It stops altogether when its answers go unread. */
enum { MOST_STEPS = 64, MOST_BYTES = 16 << 20 };

struct steps {
    struct engine_call call;
    const struct method *method;
    struct item *incoming;
    struct executor executor;
    size_t held_bytes;
    bool is_full, is_request_over;

    bool is_answering; /* The first step has ended, and is lending its result. */
    struct answer answer;
    struct engine_work answering;
};

static struct steps *steps_of(struct engine_call *call) {
    return CONTAINER_OF(call, struct steps, call);
}

static struct item *item_of(struct step *step) {
    return CONTAINER_OF(step, struct item, step);
}

static struct item *first_item(const struct steps *self) {
    return item_of(CONTAINER_OF(self->executor.steps.first, struct step, link));
}

/* Requests. */

void item_refuse(struct engine_call *call, struct item *item, struct status status) {
    item->step.kind = STEP_JOB;
    if (!item->step.job)
        item->step.job = job_new(call->engine, call->loop, JOB_LIST_DEVICES);
    if (item->step.job)
        job_refuse(item->step.job, status_take(&status));
    status_fini(&status);
}

void item_read_copy(struct engine_call *call, struct item *item, struct text message) {
    item->step.kind = STEP_COPY;
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; message_next(&reader, &field, 1 << CopyRequest_source);) {
        if (field.number == CopyRequest_name)
            item->name = field.bytes;
        else if (field.number == CopyRequest_source)
            item->source = field.bytes;
    }
    if (reader.error)
        item_refuse(call, item, message_outcome(&reader));
}

static void read_item(struct engine_call *call) {
    struct item *item = steps_of(call)->incoming = memory_allocate(sizeof *item);
    if (!item)
        return;
    *item = (struct item){.size = call->message.length};
    steps_of(call)->method->read(call, item);
}

/* A lone Copy from a source that is not allowed leaves the name alone. In a stream it fails as a
 * version of the name, since later steps have been sent in the belief that it is replaced. */
static void make_copy(struct steps *self, struct item *item) {
    struct engine_call *call = &self->call;
    struct source *source = NULL;
    struct status status = peer_source_new(call->router, call->request, item->source, &source);
    if (status.code != RPC_OK && !self->method->is_stream) {
        item_refuse(call, item, status);
        return;
    }
    item->step.copy = copy_new(call->engine, call->loop, item->name, source, call->message_size);
    if (item->step.copy) {
        copy_set_account(item->step.copy, call->request->account);
        job_refuse(copy_job(item->step.copy), status_take(&status));
    } else if (source) {
        source->free(source);
    }
    status_fini(&status);
}

static bool has_no_room(const struct steps *self) {
    return self->executor.steps.length >= MOST_STEPS || self->held_bytes >= MOST_BYTES;
}

static struct job *job_of(const struct step *step) {
    return step->copy ? copy_job(step->copy) : step->job;
}

static void on_message(struct engine_call *call) {
    struct steps *self = steps_of(call);
    struct item *item = self->incoming;
    if (item && item->step.kind == STEP_COPY)
        make_copy(self, item);
    struct job *job = item ? job_of(&item->step) : NULL;
    if (!item || (!job && (item->step.kind == STEP_JOB || item->step.kind == STEP_COPY)) ||
        (job && !job_set_client(job, call->request))) {
        call_fail_to_hold(engine_call_base(call));
        return;
    }
    self->incoming = NULL;
    self->held_bytes += item->size;
    if (job) {
        job_set_priority(job, call->priority);
        job_set_stats(job, call->request->stats);
    }
    executor_add(&self->executor, &item->step);
    engine_call_drop_message(call);
    self->is_full = self->method->is_stream && has_no_room(self);
    if (self->method->is_stream && !self->is_full)
        engine_call_next(call);
}

static void on_end(struct engine_call *call) {
    steps_of(call)->is_request_over = true;
    if (!steps_of(call)->executor.steps.first)
        call_end(engine_call_base(call), (struct status){0});
}

/* Answers. */

static void write_answer(struct engine_call *call) {
    struct steps *self = steps_of(call);
    self->method->answer(call, first_item(self), &self->answer);
}

static void send_answer(struct engine_call *call) {
    engine_call_send(call, &steps_of(call)->answer.start, steps_of(call)->answer.rest);
}

static uint64_t count_read_bytes(const struct engine_call *call) {
    const struct request *request = call->request;
    uint64_t sent = request->stats->reply_bytes;
    return sent - size_min(sent, request->usage ? request->usage->unread : 0);
}

/* No step runs while an answer is unread, so all of them are stalled with it. */
static bool check_for_stall(struct engine_call *call, struct slot_holder *holder) {
    struct steps *self = steps_of(call);
    int64_t now_ns = loop_now(call->loop);
    bool is_blocked = self->is_answering && call->request->usage->unread;
    if (!is_blocked)
        progress_reset(&call->progress, count_read_bytes(call), now_ns);
    size_t held = is_blocked && self->method->lends_object
                      ? job_value(first_item(self)->step.job).bytes.length
                      : 0;
    bool is_stalled =
        progress_update(&call->progress, count_read_bytes(call), held, now_ns) >= DOWNLOAD_GRACE_MS;
    bool is_awaited = false;
    LIST_EACH (link, &self->executor.steps) {
        const struct step *step = CONTAINER_OF(link, struct step, link);
        /* A copy that has begun watches its own sender. */
        if (!job_of(step) || (step->copy && !link->previous && !self->is_answering))
            continue;
        job_set_stalled(job_of(step), is_stalled ? holder : NULL);
        is_awaited |= is_stalled && job_is_awaited(job_of(step));
    }
    if (!self->is_answering)
        engine_call_stop_watching(call);
    if (is_awaited)
        engine_call_evict(call, "an object that a later step was to make");
    return is_stalled;
}

static void on_answer(struct executor *executor, struct step *step) {
    struct steps *self = CONTAINER_OF(executor, struct steps, executor);
    self->is_answering = true;
    if (step->status.code != RPC_OK && !self->method->is_stream) {
        step->status.endpoint = step->device;
        call_end(engine_call_base(&self->call), status_take(&step->status));
        return;
    }
    progress_reset(&self->call.progress, count_read_bytes(&self->call),
                   loop_recent(self->call.loop));
    engine_call_watch(&self->call);
    size_t size = self->method->encodes_output ? job_value(step->job).bytes.length : 0;
    engine_call_do(&self->call, &self->answering, size, write_answer, send_answer);
}

static void on_sent(struct engine_call *call) {
    struct steps *self = steps_of(call);
    if (self->answer.has_more) {
        write_answer(call);
        send_answer(call);
        return;
    }
    self->answer = (struct answer){0};
    self->is_answering = false;
    struct item *item = item_of(executor_shift(&self->executor));
    struct status success = {.endpoint = self->method->is_stream ? NULL : item->step.device};
    self->held_bytes -= item->size;
    memory_free(item);
    if (!self->method->is_stream || (self->is_request_over && !self->executor.steps.first)) {
        call_end(engine_call_base(call), success);
    } else if (self->is_full && !has_no_room(self)) {
        self->is_full = false;
        engine_call_next(call);
    }
}

/* The call. */

static void describe(struct engine_call *call, struct string *out) {
    struct steps *self = steps_of(call);
    const struct step *step = self->executor.steps.first ? &first_item(self)->step : NULL;
    const char *device = step && step->job ? job_device(step->job) : NULL;
    string_add(out, !step                ? TEXT("a request")
                    : self->is_answering ? TEXT("the reply to be read")
                    : step->copy         ? TEXT("a copy")
                    : device             ? text_of(device)
                                         : TEXT("an object, or a device to be found"));
}

static void abandon_beyond(struct steps *self, size_t kept) {
    while (self->executor.steps.length > kept)
        memory_free(item_of(executor_abandon(&self->executor, &self->call.ending)));
}

static void stop(struct engine_call *call) {
    abandon_beyond(steps_of(call), steps_of(call)->is_answering);
}

static void fini(struct engine_call *call) {
    struct steps *self = steps_of(call);
    abandon_beyond(self, 0);
    executor_fini(&self->executor);
    if (self->incoming)
        step_fini(&self->incoming->step, &call->ending);
    memory_free(self->incoming);
    engine_free_block(call->engine, self->answer.start.data, self->answer.start.length);
}

struct call *steps_new(const struct method *method, const struct destination *destination,
                       const struct request *request, struct caller *caller) {
#define STEPS_OPS                                                                                \
    .size = sizeof(struct steps), .read = read_item, .on_message = on_message, .on_end = on_end, \
    .on_sent = on_sent, .check_for_stall = check_for_stall, .describe = describe, .stop = stop,  \
    .fini = fini
    static const struct engine_call_ops one = {STEPS_OPS}, many = {STEPS_OPS, .is_stream = true};
    struct engine_call *call =
        engine_call_new(method->is_stream ? &many : &one, destination, request, caller);
    if (call) {
        steps_of(call)->method = method;
        executor_init(&steps_of(call)->executor, call->loop, on_answer);
    }
    return engine_call_base(call);
}
