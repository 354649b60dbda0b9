#include "rpc/grpc/pacer.h"

#include "rpc/base/memory.h"
#include "rpc/grpc/message.h"

enum { PIECE_SIZE = 1024 }; /* At most 1 MiB once inflated. */

struct pacer {
    struct call call;
    struct caller caller;
    struct call *inner;   /* NULL once it has completed. */
    struct status ending; /* Valid from then on. */
    bool is_compressed;
    struct buffer held;
    size_t uncredited;
    struct task resume;
};

static struct pacer *pacer_of(struct call *call) {
    return CONTAINER_OF(call, struct pacer, call);
}

static struct pacer *pacer_of_caller(struct caller *caller) {
    return CONTAINER_OF(caller, struct pacer, caller);
}

static void pass_on(struct task *task) {
    struct pacer *self = CONTAINER_OF(task, struct pacer, resume);
    while (self->held.length && !self->uncredited && !call_has_ended(&self->call)) {
        struct slice rest = buffer_next(&self->held, (struct slice){0});
        struct slice piece = slice_take(&rest, PIECE_SIZE);
        self->uncredited = piece.length;
        call_deliver_data(&self->call, piece);
        buffer_drop(&self->held, piece.length);
    }
    if (!self->inner && !self->held.length)
        call_end(&self->call, status_take(&self->ending));
}

static void on_head(struct caller *caller, const struct headers *head) {
    struct pacer *self = pacer_of_caller(caller);
    self->is_compressed = grpc_encoding_of(head) == GRPC_ENCODING_ZLIB;
    call_deliver_head(&self->call, head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct pacer *self = pacer_of_caller(caller);
    if (!self->is_compressed)
        call_deliver_data(&self->call, data);
    else if (buffer_add(&self->held, data))
        pass_on(&self->resume);
    else
        call_fail_to_hold(&self->call);
}

static void on_credit(struct caller *caller, size_t length) {
    call_deliver_credit(&pacer_of_caller(caller)->call, length);
}

static void on_done(struct caller *caller, struct status *status) {
    struct pacer *self = pacer_of_caller(caller);
    self->inner = NULL;
    self->ending = status_take(status);
    pass_on(&self->resume);
}

static void pacer_start(struct call *call) {
    if (pacer_of(call)->inner)
        call_start(pacer_of(call)->inner);
}

static void pacer_send(struct call *call, struct slice data) {
    if (pacer_of(call)->inner)
        call_send(pacer_of(call)->inner, data);
}

static void pacer_half_close(struct call *call) {
    if (pacer_of(call)->inner)
        call_half_close(pacer_of(call)->inner);
}

static void pacer_credit(struct call *call, size_t length) {
    struct pacer *self = pacer_of(call);
    if (self->inner)
        call_credit(self->inner, length);
    if (self->is_compressed) {
        self->uncredited -= length;
        loop_defer(call->loop, &self->resume);
    }
}

static void pacer_stop(struct call *call) {
    call_cancel_inner(call, pacer_of(call)->inner);
}

static void pacer_free(struct call *call) {
    struct pacer *self = pacer_of(call);
    task_cancel(&self->resume);
    buffer_clear(&self->held);
    status_fini(&self->ending);
    memory_free(self);
}

struct call *pacer_new(struct loop *loop, struct caller *caller,
                       struct call *(*open)(void *argument, struct caller *caller),
                       void *argument) {
    static const struct call_ops ops = {.start = pacer_start,
                                        .send = pacer_send,
                                        .half_close = pacer_half_close,
                                        .credit = pacer_credit,
                                        .stop = pacer_stop,
                                        .free = pacer_free};
    static const struct caller_ops caller_ops = {on_head, on_data, on_credit, on_done};
    struct pacer *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct pacer){.caller.ops = &caller_ops, .resume.run = pass_on};
    call_init(&self->call, &ops, loop, caller);
    self->inner = open(argument, &self->caller);
    if (!self->inner)
        call_fail_to_hold(&self->call);
    return &self->call;
}
