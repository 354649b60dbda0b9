#include "gateway/services/engine/call.h"

#include "rpc/base/budget.h"
#include "rpc/base/memory.h"

#include <stdlib.h>

static struct engine_call *engine_call_of(struct responder *responder) {
    return CONTAINER_OF(responder, struct engine_call, responder);
}

static void drop_message(struct engine_call *self) {
    if (self->joined)
        budget_give(NULL, self->pieces.length);
    free(self->joined);
    self->joined = NULL;
    buffer_clear(&self->pieces);
}

static void free_if_finished(struct engine_call *self) {
    if (!self->is_completed || self->chores_away)
        return;
    if (self->ops->fini)
        self->ops->fini(self);
    drop_message(self);
    status_fini(&self->ending);
    memory_free(self);
}

/* Chores. */

static void on_chore_done(struct task *task) {
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    struct engine_call *self = chore->call;
    self->chores_away--;
    if (call_has_ended(&self->responder.call))
        free_if_finished(self);
    else
        chore->then(self);
}

static void do_chore(struct task *task) {
    struct chore *chore = CONTAINER_OF(task, struct chore, task);
    chore->work(chore->call);
    task->run = on_chore_done;
    loop_post(chore->call->loop, task);
}

void engine_call_do(struct engine_call *self, struct chore *chore, size_t size,
                    engine_call_fn *work, engine_call_fn *then) {
    struct offload *offload = engine_offload(self->engine);
    *chore = (struct chore){.task.run = do_chore, .call = self, .work = work, .then = then};
    if (size >= OFFLOAD_FROM && offload->submit(offload, &chore->task)) {
        self->chores_away++;
        return;
    }
    work(self);
    then(self);
}

/* Messages. */

static void read_message(struct engine_call *self) {
    if (self->joined)
        buffer_peek(&self->pieces, self->joined, self->pieces.length);
    if (self->ops->read)
        self->ops->read(self);
}

static bool find_room_to_join(struct engine_call *self) {
    size_t length = self->pieces.length;
    if (length < OFFLOAD_FROM) {
        struct slice whole = {0};
        bool is_joined = buffer_flatten(&self->pieces, &whole);
        self->message = slice_text(whole);
        return is_joined;
    }
    if (budget_take(NULL, length) && !(self->joined = malloc(length)))
        budget_give(NULL, length);
    self->message = (struct text){self->joined, length};
    return self->joined != NULL;
}

static void on_pieces(struct responder *responder, struct buffer *message) {
    struct engine_call *self = engine_call_of(responder);
    if (self->has_had_message && !self->ops->is_stream) {
        call_fail(&responder->call, RPC_UNIMPLEMENTED,
                  "%.*s takes one request message, and got a second",
                  TEXT_ARGS(self->request->path));
        return;
    }
    self->has_had_message = true;
    responder_set_paused(responder, true);
    buffer_splice(&self->pieces, message);
    if (find_room_to_join(self))
        engine_call_do(self, &self->reading, self->pieces.length, read_message,
                       self->ops->on_message);
    else
        call_fail_to_hold(&responder->call);
}

void engine_call_next(struct engine_call *self) {
    drop_message(self);
    responder_set_paused(&self->responder, false);
}

static void on_end(struct responder *responder) {
    struct engine_call *self = engine_call_of(responder);
    if (self->ops->is_stream)
        self->ops->on_end(self);
    else if (!self->has_had_message)
        call_fail(&responder->call, RPC_UNIMPLEMENTED,
                  "%.*s takes one request message, and got none", TEXT_ARGS(self->request->path));
}

static void on_sent(struct responder *responder) {
    engine_call_of(responder)->ops->on_sent(engine_call_of(responder));
}

/* The call. */

static void describe(struct call *call, struct string *out) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, responder.call);
    if (self->ops->describe)
        self->ops->describe(self, out);
}

static void stop(struct call *call) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, responder.call);
    if (call->status.code == RPC_OK)
        self->ending.code = RPC_CANCELLED;
    else if (call->status.message)
        self->ending = status_copy(&call->status);
    else
        self->ending = status_new(call->status.code, "the call that was to make it was cancelled");
    if (self->ops->stop)
        self->ops->stop(self);
}

static void complete(struct call *call) {
    struct engine_call *self = CONTAINER_OF(call, struct engine_call, responder.call);
    responder_fini(&self->responder);
    self->is_completed = true;
    free_if_finished(self);
}

struct engine_call *engine_call_new(const struct engine_call_ops *ops,
                                    const struct destination *destination,
                                    const struct request *request, struct caller *caller) {
    static const struct call_ops call_ops = {RESPONDER_OPS, .describe = describe, .stop = stop,
                                             .free = complete};
    static const struct responder_ops responder_ops = {
        .on_pieces = on_pieces, .on_end = on_end, .on_sent = on_sent};
    struct engine_call *self = memory_allocate(ops->size);
    if (!self)
        return NULL;
    memset(self, 0, ops->size);
    struct router *router = destination->router;
    self->ops = ops;
    self->engine = router->plan->engine;
    self->loop = router->loop;
    self->priority = destination->route ? destination->route->priority : PRIORITY_NORMAL;
    self->message_size = router->plan->config->limits.message_size;
    self->router = router;
    self->request = request;
    struct text device = text_clip(destination->device, sizeof self->device_storage);
    if (device.length)
        self->device =
            (struct text){memcpy(self->device_storage, device.data, device.length), device.length};
    responder_init(&self->responder, &call_ops, &responder_ops, self->loop, request,
                   self->message_size, caller);
    return self;
}
