#include "test/support/fake_call.h"

#include "test/support/stepped_loop.h"

#include <stdlib.h>

struct fake_call {
    struct call call;
    struct fake *fake;
};

static struct fake *fake_of(struct call *call) {
    return CONTAINER_OF(call, struct fake_call, call)->fake;
}

static void fake_start(struct call *call) {
    struct fake *fake = fake_of(call);
    fake->starts++;
    fake->started_at = next_moment();
    if (fake->on_start)
        fake->on_start(fake);
}

static void fake_send(struct call *call, struct slice data) {
    fake_of(call)->sent += data.length;
}

static void fake_half_close(struct call *call) {
    fake_of(call)->half_closes++;
}

static void fake_credit(struct call *call, size_t length) {
    fake_of(call)->credited += length;
}

static void fake_describe(struct call *call, struct string *out) {
    string_add(out, TEXT("a fake"));
}

static void fake_stop(struct call *call) {
    fake_of(call)->stops++;
    fake_of(call)->code = call->status.code;
}

static void fake_free(struct call *call) {
    struct fake *fake = fake_of(call);
    fake->frees++;
    fake->freed_at = next_moment();
    fake->call = NULL;
    free(call);
}

struct call *fake_open(struct fake *fake, struct loop *loop, struct caller *caller) {
    static const struct call_ops ops = {.start = fake_start,
                                        .send = fake_send,
                                        .half_close = fake_half_close,
                                        .credit = fake_credit,
                                        .describe = fake_describe,
                                        .stop = fake_stop,
                                        .free = fake_free};
    struct fake_call *self = malloc(sizeof *self);
    CHECK(self);
    self->fake = fake;
    call_init(&self->call, &ops, loop, caller);
    fake->opened_at = next_moment();
    fake->call = &self->call;
    return fake->call;
}

void fake_succeed(struct fake *fake) {
    call_end(fake->call, (struct status){0});
}

void fake_fail(struct fake *fake, enum rpc_code code, const char *message) {
    call_fail(fake->call, code, "%s", message);
}
