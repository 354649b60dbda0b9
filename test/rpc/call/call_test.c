#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

struct pair {
    struct fake fake;
    struct recorder recorder;
};

static struct call *pair_open(struct pair *pair, struct loop *loop) {
    pair->fake = (struct fake){0};
    recorder_init(&pair->recorder);
    return fake_open(&pair->fake, loop, &pair->recorder.caller);
}

static void pair_expect(struct pair *pair, struct loop *loop, enum rpc_code code,
                        const char *message) {
    assert_int_equal(pair->recorder.completions, 0);
    loop_turn(loop, false);
    assert_completed(&pair->recorder, code);
    assert_text(status_message(&pair->recorder.status), message);
    assert_int_equal(pair->fake.stops, 1);
    assert_int_equal(pair->fake.frees, 1);
    assert_true(pair->recorder.completed_at < pair->fake.freed_at);
    recorder_fini(&pair->recorder);
}

static void exercise(struct call *call) {
    call_start(call);
    call_send(call, slice_of(TEXT("ping")));
    call_half_close(call);
    call_deliver_credit(call, 4);
    call_deliver_head(call, &(struct headers){0});
    call_deliver_data(call, slice_of(TEXT("pong!")));
    call_credit(call, 5);
}

static void open_call_carries_data_and_credit_both_ways(void **state) {
    struct pair p;
    exercise(pair_open(&p, *state));
    assert_true(p.fake.starts == 1 && p.fake.half_closes == 1 && p.recorder.heads == 1);
    assert_true(p.fake.sent == 4 && p.recorder.credited == 4 && p.fake.credited == 5);
    assert_text(string_text(&p.recorder.data), "pong!");
    fake_succeed(&p.fake);
    pair_expect(&p, *state, RPC_OK, "");
}

static void l2_first_ending_wins_and_completes_from_the_loop(void **state) {
    struct pair p;
    struct call *call = pair_open(&p, *state);
    call_start(call);
    fake_fail(&p.fake, RPC_ABORTED, "first");
    fake_fail(&p.fake, RPC_INTERNAL, "second");
    call_cancel(call);
    call_expire(call);
    pair_expect(&p, *state, RPC_ABORTED, "first");
}

static void l2_ended_call_ignores_every_operation(void **state) {
    struct pair p;
    struct call *call = pair_open(&p, *state);
    call_cancel(call);
    exercise(call);
    call_set_deadline(call, loop_after(*state, SECOND));
    assert_false(timer_is_running(&call->deadline));
    assert_int_equal(p.fake.starts + p.fake.sent + p.fake.half_closes + p.fake.credited, 0);
    assert_int_equal(p.recorder.heads + p.recorder.data.length + p.recorder.credited, 0);
    pair_expect(&p, *state, RPC_CANCELLED, "");
}

static void cancel_from_on_data_stops_the_rest_of_a_buffer(void **state) {
    static const uint8_t large[2000];
    struct pair p;
    struct buffer buffer = {0};
    assert_true(buffer_add(&buffer, slice_of(TEXT("small"))));
    assert_true(buffer_add(&buffer, (struct slice){.data = large, .length = sizeof large}));
    struct call *call = pair_open(&p, *state);
    p.recorder.cancel_on_data = call;
    call_start(call);
    call_deliver_buffer(call, &buffer);
    assert_int_equal(p.recorder.data.length, 5);
    assert_int_equal(buffer.length, 0);
    pair_expect(&p, *state, RPC_CANCELLED, "");
}

static void deadline_can_be_lifted_and_says_what_was_awaited(void **state) {
    struct pair p;
    struct call *call = pair_open(&p, *state);
    call_set_deadline(call, loop_after(*state, SECOND));
    call_start(call);
    call_set_deadline(call, NEVER);
    loop_advance(*state, 2 * SECOND);
    call_set_deadline(call, loop_after(*state, SECOND));
    loop_advance(*state, SECOND - 1);
    assert_false(call_has_ended(call));
    loop_advance(*state, 1);
    pair_expect(&p, *state, RPC_DEADLINE_EXCEEDED, "the deadline passed while waiting for a fake");
}

static void call_born_ended_completes_like_any_other(void **state) {
    struct recorder recorder;
    recorder_init(&recorder);
    exercise(call_new_ended(*state, &recorder.caller, status_new(RPC_UNIMPLEMENTED, "no route")));
    assert_int_equal(recorder.completions, 0);
    loop_turn(*state, false);
    assert_completed(&recorder, RPC_UNIMPLEMENTED);
    recorder_fini(&recorder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(open_call_carries_data_and_credit_both_ways),
        loop_test(l2_first_ending_wins_and_completes_from_the_loop),
        loop_test(l2_ended_call_ignores_every_operation),
        loop_test(cancel_from_on_data_stops_the_rest_of_a_buffer),
        loop_test(deadline_can_be_lifted_and_says_what_was_awaited),
        loop_test(call_born_ended_completes_like_any_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
