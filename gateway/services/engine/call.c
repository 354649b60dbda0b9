#include "gateway/services/engine/call.h"

#include "rpc/base/memory.h"

/* The fixed cost of a message, in bytes, that counts towards LOOP_STEP_SIZE. */
enum { MESSAGE_COST = 512 };

static struct engine_call *engine_call_of(struct server_call *server_call) {
    return CONTAINER_OF(server_call, struct engine_call, server_call);
}

static bool has_ended(const struct engine_call *self) {
    return call_has_ended(&self->server_call.call);
}

void engine_call_drop_message(struct engine_call *self) {
    self->message = (struct text){0};
    buffer_clear(&self->held);
}

static void drop_reply(struct engine_call *self) {
    budget_give(self->account, self->reply.length);
    engine_free_block(self->engine, self->reply.data, self->reply.length);
    self->reply = (struct string){0};
}

static void free_if_finished(struct engine_call *self) {
    if (!self->is_completed || self->reading.job.is_running || self->writing.job.is_running)
        return;
    if (self->ops->fini)
        self->ops->fini(self);
    engine_call_drop_message(self);
    drop_reply(self);
    status_fini(&self->work_error);
    status_fini(&self->abort_status);
    memory_free(self);
}

/* Work on the priority pool. */

static void do_work(struct offload_job *job) {
    struct engine_work *work = CONTAINER_OF(job, struct engine_work, job);
    work->work(work->call);
}

static void on_work_done(struct offload_job *job) {
    struct engine_work *work = CONTAINER_OF(job, struct engine_work, job);
    if (work->call->work_error.code == RPC_OK)
        work->then(work->call);
    else
        call_end_taking(engine_call_base(work->call), &work->call->work_error);
}

static void release_work(struct offload_job *job) {
    free_if_finished(CONTAINER_OF(job, struct engine_work, job)->call);
}

static void start_work(struct engine_call *self, struct engine_work *storage, size_t size,
                       engine_call_fn *work, engine_call_fn *then) {
    struct offload_job job = {self->loop, do_work, on_work_done, release_work,
                              .is_cancelled = has_ended(self)};
    *storage = (struct engine_work){job, self, work, then};
    if (size >= OFFLOAD_FROM && offload_job_submit(&storage->job, engine_offload(self->engine)))
        return;
    work(self);
    on_work_done(&storage->job);
}

void engine_call_offload(struct engine_call *self, size_t size, engine_call_fn *work,
                         engine_call_fn *then) {
    start_work(self, &self->writing, size, work, then);
}

/* Messages. */

/* A flow-control window can hold 100,000 small messages, so the call yields to the loop after each
 * LOOP_STEP_SIZE of work. */
static void run_or_defer(struct engine_call *self, struct task *task) {
    if (self->work_done < LOOP_STEP_SIZE) {
        task->run(task);
    } else if (!has_ended(self)) {
        self->work_done = 0;
        loop_defer_step(self->loop, task);
    }
}

static void read_message(struct engine_call *self) {
    struct slice whole = {0};
    if (!buffer_flatten(&self->held, &whole)) {
        call_fail_no_memory(&self->server_call.call);
        return;
    }
    self->message = slice_text(whole);
    self->work_done += MESSAGE_COST + whole.length;
    if (self->ops->read)
        start_work(self, &self->reading, whole.length, self->ops->read, self->ops->on_message);
    else
        self->ops->on_message(self);
}

static void on_pieces(struct server_call *server_call, struct buffer *message) {
    struct engine_call *self = engine_call_of(server_call);
    if (self->has_had_message && !self->ops->is_stream) {
        call_fail(&server_call->call, RPC_UNIMPLEMENTED,
                  "%.*s takes one request message, and got a second",
                  TEXT_ARGS(self->request->path));
        return;
    }
    self->has_had_message = true;
    buffer_splice(&self->held, message);
    if (self->ops->is_stream) {
        server_call_set_paused(server_call, true);
        read_message(self);
    }
}

static void resume(struct task *task) {
    server_call_set_paused(&CONTAINER_OF(task, struct engine_call, resuming)->server_call, false);
}

void engine_call_next(struct engine_call *self) {
    engine_call_drop_message(self);
    run_or_defer(self, &self->resuming);
}

static void on_end(struct server_call *server_call) {
    struct engine_call *self = engine_call_of(server_call);
    if (self->ops->is_stream)
        self->ops->on_end(self);
    else if (self->has_had_message)
        read_message(self);
    else
        call_fail(&server_call->call, RPC_UNIMPLEMENTED,
                  "%.*s takes one request message, and got none", TEXT_ARGS(self->request->path));
}

/* Replies. */

void engine_call_send(struct engine_call *self, struct string *start, struct text rest) {
    self->work_done += MESSAGE_COST + start->length + rest.length;
    if (start->length >= LOOP_STEP_SIZE && !start->is_broken && !rest.length) {
        if (!budget_take(self->account, start->length)) {
            call_fail_no_memory(&self->server_call.call);
            return;
        }
        self->reply = *start;
        *start = (struct string){0};
        rest = string_text(&self->reply);
    }
    server_call_stream(&self->server_call, start, rest);
}

static void report_sent(struct task *task) {
    struct engine_call *self = CONTAINER_OF(task, struct engine_call, sent);
    self->ops->on_sent(self);
}

static void on_sent(struct server_call *server_call) {
    struct engine_call *self = engine_call_of(server_call);
    drop_reply(self);
    run_or_defer(self, &self->sent);
}

/* Stalled clients. */

void engine_call_evict(struct engine_call *self, const char *resource) {
    struct call_usage *usage = self->request->usage;
    if (usage->unread)
        usage_evict(usage, resource);
    else
        call_fail(&self->server_call.call, RPC_RESOURCE_EXHAUSTED,
                  "the gateway ran short of %s, and this client was sending too slowly", resource);
}

static void on_preempt(struct slot_holder *holder) {
    struct engine_call *self = CONTAINER_OF(holder, struct engine_call, holder);
    if (!has_ended(self) && self->ops->check_for_stall(self, holder) && !has_ended(self))
        engine_call_evict(self, "device memory");
}

void engine_call_start_stall_checks(struct engine_call *self) {
    if (self->request->usage && !has_ended(self) && !timer_is_running(&self->check))
        timer_start(&self->check, self->loop,
                    loop_recent(self->loop) + USAGE_CHECK_MS * MILLISECOND);
}

void engine_call_check_stall(struct engine_call *self) {
    if (self->request->usage)
        self->ops->check_for_stall(self, &self->holder);
}

static void on_check(struct timer *timer) {
    struct engine_call *self = CONTAINER_OF(timer, struct engine_call, check);
    engine_call_start_stall_checks(self);
    engine_call_check_stall(self);
}

/* The call. */

static void describe(struct call *call, struct string *out) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, server_call.call);
    if (self->ops->describe)
        self->ops->describe(self, out);
}

static void stop(struct call *call) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, server_call.call);
    offload_job_cancel(&self->reading.job);
    offload_job_cancel(&self->writing.job);
    task_cancel(&self->resuming);
    task_cancel(&self->sent);
    timer_stop(&self->check);
    if (call->status.code == RPC_OK)
        self->abort_status.code = RPC_CANCELLED;
    else if (call->status.message)
        self->abort_status = status_copy(&call->status);
    else
        self->abort_status =
            status_new(call->status.code, "the call that was to make it was cancelled");
    if (self->ops->stop)
        self->ops->stop(self);
}

static void complete(struct call *call) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, server_call.call);
    server_call_fini(&self->server_call);
    self->is_completed = true;
    free_if_finished(self);
}

struct engine_call *engine_call_new(const struct engine_call_ops *ops,
                                    const struct destination *destination,
                                    const struct request *request, struct caller *caller) {
    static const struct call_ops call_ops = {SERVER_CALL_OPS, .describe = describe, .stop = stop,
                                             .free = complete};
    static const struct server_call_ops server_call_ops = {
        .on_pieces = on_pieces, .on_end = on_end, .on_sent = on_sent};
    struct engine_call *self = memory_allocate(ops->size);
    if (!self)
        return NULL;
    memset(self, 0, ops->size);
    struct router *router = destination->router;
    self->ops = ops;
    self->engine = router->snapshot->engine;
    self->loop = router->loop;
    self->priority = destination->route->config->priority;
    self->message_size = router->snapshot->config->limits.message_size;
    self->router = router;
    self->request = request;
    self->account = request->account;
    self->resuming.run = resume;
    self->sent.run = report_sent;
    self->check.on_due = on_check;
    self->holder.on_preempt = on_preempt;
    struct text device = text_clip(destination->device, sizeof self->device_storage);
    if (device.length)
        self->device =
            (struct text){memcpy(self->device_storage, device.data, device.length), device.length};
    if (!ops->is_stream)
        usage_expect_end(request->usage);
    server_call_init(&self->server_call, &call_ops, &server_call_ops, self->loop, request,
                     self->message_size, caller);
    return self;
}
