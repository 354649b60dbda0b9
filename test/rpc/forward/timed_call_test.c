/* This file defines the subchannel's call itself, so that the backend is a fake. */
#include "rpc/forward/timed_call.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#define FIRST (20 * SECOND)
#define IDLE (5 * SECOND)

struct fixture {
    struct endpoint endpoint;
    struct subchannel subchannel;
    struct fake backend;
    struct recorder recorder;
    struct call *call;
};

struct call *subchannel_call_new(struct subchannel *subchannel, const struct request *request,
                                 struct caller *caller) {
    struct fixture *f = CONTAINER_OF(subchannel, struct fixture, subchannel);
    return fake_open(&f->backend, subchannel->loop, caller);
}

bool subchannel_call_is_head_sent(const struct call *call) {
    return true;
}

static void start(struct fixture *f) {
    static char label[] = "llama";
    *f = (struct fixture){.endpoint.label = label,
                          .subchannel = {.endpoint = &f->endpoint, .loop = stepped_loop_new()}};
    recorder_init(&f->recorder);
    f->call = timed_call_new(&f->subchannel, &(struct reply_timeouts){FIRST, IDLE}, NULL,
                             &f->recorder.caller);
    CHECK(f->call);
    call_start(f->call);
}

static void pass(struct fixture *f, int64_t time_ns) {
    loop_advance(f->subchannel.loop, time_ns);
    loop_turn(f->subchannel.loop, false);
}

static void reply(struct fixture *f, size_t length) {
    static const uint8_t zeros[CALL_WINDOW];
    assert_int_equal(f->recorder.completions, 0);
    call_deliver_data(f->backend.call, (struct slice){.data = zeros, .length = length});
}

static void expect_timeout_after(struct fixture *f, int64_t time_ns, const char *setting) {
    pass(f, time_ns - 1);
    assert_int_equal(f->recorder.completions, 0);
    pass(f, 1);
    assert_completed(&f->recorder, RPC_DEADLINE_EXCEEDED);
    assert_text_contains(status_message(&f->recorder.status), setting);
    recorder_fini(&f->recorder);
    loop_free(f->subchannel.loop);
}

static void a_head_does_not_stop_the_first_timeout(void **state) {
    struct fixture f;
    start(&f);
    call_deliver_head(f.backend.call, &(struct headers){0});
    expect_timeout_after(&f, FIRST, "first_reply_timeout");
}

static void each_byte_restarts_the_idle_timeout_even_if_it_is_not_credited(void **state) {
    struct fixture f;
    start(&f);
    for (int i = 0; i < 10; i++) {
        pass(&f, IDLE - 1);
        reply(&f, 1);
    }
    expect_timeout_after(&f, IDLE, "stream_idle_timeout");
}

static void a_pause_does_not_count_while_the_caller_is_behind(void **state) {
    struct fixture f;
    start(&f);
    reply(&f, CALL_WINDOW);
    for (int i = 0; i < 10; i++)
        pass(&f, IDLE - 1);
    assert_int_equal(f.recorder.completions, 0);
    call_credit(f.call, CALL_WINDOW);
    expect_timeout_after(&f, IDLE, "stream_idle_timeout");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_head_does_not_stop_the_first_timeout),
        cmocka_unit_test(each_byte_restarts_the_idle_timeout_even_if_it_is_not_credited),
        cmocka_unit_test(a_pause_does_not_count_while_the_caller_is_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
