#include "rpc/grpc/server_call.h"

static struct server_call *server_call_of(struct call *call) {
    return CONTAINER_OF(call, struct server_call, call);
}

static bool may_work(const struct server_call *self) {
    return !call_has_ended(&self->call) && !self->is_paused && self->uncredited < CALL_WINDOW;
}

static void send_unsent(struct server_call *self) {
    while (self->is_streaming && !call_has_ended(&self->call) && self->uncredited < CALL_WINDOW) {
        struct slice rest = slice_of(self->unsent), part = slice_take(&rest, CALL_WINDOW / 2);
        if (part.length == 0) {
            self->is_streaming = false;
            self->ops->on_sent(self);
            continue;
        }
        self->unsent = slice_text(rest);
        self->uncredited += part.length;
        call_deliver_data(&self->call, part);
    }
}

static void dispatch_message(struct server_call *self) {
    struct slice message;
    if (self->ops->on_pieces)
        self->ops->on_pieces(self, &self->reader.message);
    else if (buffer_flatten(&self->reader.message, &message))
        self->ops->on_message(self, slice_text(message));
    else
        call_fail_no_memory(&self->call);
    buffer_clear(&self->reader.message);
}

/* Inflating is the only work here that costs more than receiving the bytes did. */
static bool works_in_steps(const struct server_call *self) {
    return self->reader.encoding == GRPC_ENCODING_ZLIB;
}

static void schedule(struct server_call *self) {
    (works_in_steps(self) ? loop_defer_step : loop_defer)(self->call.loop, &self->work);
}

static void work(struct task *task) {
    struct server_call *self = CONTAINER_OF(task, struct server_call, work);
    send_unsent(self);
    while (may_work(self) && self->input.length) {
        struct slice data = buffer_next(&self->input, (struct slice){0});
        if (works_in_steps(self))
            data.length = size_min(data.length, GRPC_COMPRESSED_STEP_SIZE);
        struct slice rest = data;
        if (grpc_read_message(&self->reader, &rest, &self->call))
            dispatch_message(self);
        buffer_drop(&self->input, data.length - rest.length);
        call_deliver_credit(&self->call, data.length - rest.length);
        if (works_in_steps(self) && self->input.length) {
            schedule(self);
            return;
        }
    }
    if (!may_work(self) || self->call.state != CALL_HALF_CLOSED || self->has_reported_end)
        return;
    self->has_reported_end = true;
    if (grpc_reader_is_in_message(&self->reader))
        call_fail(&self->call, RPC_INTERNAL, "the request ended in mid-message");
    else
        self->ops->on_end(self);
}

void server_call_init(struct server_call *self, const struct call_ops *call_ops,
                      const struct server_call_ops *ops, struct loop *loop,
                      const struct request *request, size_t message_size, struct caller *caller) {
    *self = (struct server_call){
        .ops = ops,
        .reader = {.message_size = message_size,
                   .encoding = grpc_encoding_of(&request->headers),
                   .message = {.account = request->account, .is_contiguous = true}},
        .input.account = request->account,
        .work.run = work};
    call_init(&self->call, call_ops, loop, caller);
    call_set_deadline(&self->call, request->deadline_ns);
    struct status status = grpc_check_encoding(&request->headers);
    if (status.code != RPC_OK)
        call_end(&self->call, status);
}

void server_call_fini(struct server_call *self) {
    task_cancel(&self->work);
    grpc_reader_fini(&self->reader);
    buffer_clear(&self->input);
}

static void deliver(struct server_call *self, struct string *message, size_t more) {
    if (message->is_broken)
        call_fail_no_memory(&self->call);
    if (!self->has_head)
        grpc_deliver_head(&self->call);
    self->has_head = true;
    self->uncredited += GRPC_PREFIX_SIZE + message->length;
    grpc_deliver_prefix(&self->call, message->length + more);
    call_deliver_data(&self->call, slice_of(string_text(message)));
    string_fini(message);
}

void server_call_reply(struct server_call *self, struct string *message) {
    deliver(self, message, 0);
}

void server_call_stream(struct server_call *self, struct string *start, struct text rest) {
    CHECK(!self->is_streaming);
    self->is_streaming = true;
    self->unsent = rest.length ? rest : TEXT("");
    deliver(self, start, rest.length);
    schedule(self);
}

void server_call_set_paused(struct server_call *self, bool is_paused) {
    self->is_paused = is_paused;
    schedule(self);
}

void server_call_send(struct call *call, struct slice data) {
    if (!buffer_add(&server_call_of(call)->input, data))
        call_fail_no_memory(call);
    schedule(server_call_of(call));
}

void server_call_half_close(struct call *call) {
    schedule(server_call_of(call));
}

void server_call_credit(struct call *call, size_t length) {
    server_call_of(call)->uncredited -= length;
    schedule(server_call_of(call));
}
