#include "test/rpc/forward/fixture.h"

#define DELAY (50 * MILLISECOND)

static struct fixture *hedged(void **state, size_t attempts) {
    struct fixture *f = *state;
    f->policy.attempts = attempts;
    f->policy.hedge_ns = DELAY;
    return f;
}

/* Leaves two attempts running. */
static struct fixture *racing(void **state, size_t attempts) {
    struct fixture *f = hedged(state, attempts);
    start(f, 10);
    pass(f, DELAY - 1);
    assert_int_equal(f->count, 1);
    pass(f, 1);
    assert_int_equal(f->count, 2);
    return f;
}

static void the_first_head_wins_and_its_stream_passes_through(void **state) {
    struct fixture *f = racing(state, 1);
    assert_int_equal(f->announced[1], 1);
    give_head(f, 1, 200);
    assert_int_equal(f->attempts[0].code, RPC_CANCELLED);
    pass(f, SECOND);
    send_bytes(f, 2 * (size_t)RETRY_BODY_SIZE);
    call_half_close(f->call);
    call_deliver_data(f->attempts[1].call, slice_of(TEXT("reply")));
    call_credit(f->call, 5);
    assert_int_equal(f->attempts[1].sent, 10 + 2 * RETRY_BODY_SIZE);
    assert_int_equal(f->attempts[1].half_closes, 1);
    assert_int_equal(f->attempts[1].credited, 5);
    relay(f, 1, RPC_DATA_LOSS, NULL);
    expect(f, RPC_DATA_LOSS, 2);
    assert_text(string_text(&f->recorder.data), "reply");
    assert_true(f->recorder.status.is_relayed);
}

static void a_prompt_head_means_no_hedge(void **state) {
    struct fixture *f = hedged(state, 1);
    start(f, 1);
    give_head(f, 0, 200);
    pass(f, SECOND);
    fake_succeed(&f->attempts[0]);
    expect(f, RPC_OK, 1);
}

static void a_failure_before_the_delay_is_the_answer(void **state) {
    struct fixture *f = hedged(state, 1);
    start(f, 1);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    loop_advance(f->loop, DELAY); /* The timer fires before the attempt completes. */
    expect(f, RPC_UNAVAILABLE, 1);
}

static void cancel_the_call(struct fake *fake) {
    call_cancel(((struct fixture *)fake->context)->call);
}

static void a_call_that_ends_while_its_first_attempt_starts_leaves_no_timer(void **state) {
    struct fixture *f = hedged(state, 1);
    f->attempts[0] = (struct fake){.on_start = cancel_the_call, .context = f};
    start(f, 1);
    pass(f, DELAY);
    expect(f, RPC_CANCELLED, 1);
}

static void a_backends_own_error_wins_the_race(void **state) {
    struct fixture *f = racing(state, 1);
    relay(f, 1, RPC_NOT_FOUND, NULL);
    expect(f, RPC_NOT_FOUND, 2);
    assert_int_equal(f->attempts[0].code, RPC_CANCELLED);
}

static void a_failure_of_the_gateways_leaves_the_other_running(void **state) {
    struct fixture *f = racing(state, 1);
    fake_fail(&f->attempts[1], RPC_RESOURCE_EXHAUSTED, "the queue is full");
    pass(f, SECOND);
    fake_succeed(&f->attempts[0]);
    expect(f, RPC_OK, 2);
}

static void an_http_503_leaves_the_other_running(void **state) {
    struct fixture *f = racing(state, 1);
    give_head(f, 0, 503);
    assert_int_equal(f->recorder.heads, 0);
    fake_succeed(&f->attempts[1]);
    expect(f, RPC_OK, 2);
}

static void when_both_fail_in_one_turn_the_later_is_seen(void **state) {
    struct fixture *f = racing(state, 1);
    relay(f, 1, RPC_UNAVAILABLE, NULL);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    expect(f, RPC_UNAVAILABLE, 2);
    assert_text(status_message(&f->recorder.status), "attempt 0");
}

static void a_hedged_round_that_fails_is_retried(void **state) {
    struct fixture *f = racing(state, 2);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    relay(f, 1, RPC_UNAVAILABLE, NULL);
    pass(f, BACKOFF);
    pass(f, DELAY);
    assert_int_equal(f->announced[2], 2);
    assert_int_equal(f->announced[3], 3);
    assert_int_equal(f->attempts[3].sent, 10);
    fake_succeed(&f->attempts[3]);
    expect(f, RPC_OK, 4);
}

static void a_long_request_keeps_only_the_attempt_that_is_ahead(void **state) {
    struct fixture *f = racing(state, 1);
    call_deliver_credit(f->attempts[0].call, 3);
    call_deliver_credit(f->attempts[1].call, 7);
    assert_int_equal(f->recorder.credited, 7);
    send_bytes(f, RETRY_BODY_SIZE);
    assert_int_equal(f->attempts[0].code, RPC_CANCELLED);
    fake_succeed(&f->attempts[1]);
    expect(f, RPC_OK, 2);
}

static void assert_is_not_hedged(struct fixture *f, size_t length) {
    start(f, length);
    pass(f, DELAY);
    pass(f, DELAY);
    fake_succeed(&f->attempts[0]);
    expect(f, RPC_OK, 1);
}

static void a_long_request_is_not_hedged(void **state) {
    assert_is_not_hedged(hedged(state, 1), RETRY_BODY_SIZE + 1);
}

static void a_request_of_just_64_kib_is_hedged(void **state) {
    struct fixture *f = hedged(state, 1);
    start(f, 64 << 10);
    pass(f, DELAY);
    assert_int_equal(f->attempts[1].sent, 64 << 10);
    fake_succeed(&f->attempts[1]);
    expect(f, RPC_OK, 2);
}

static void a_hedge_needs_budget(void **state) {
    hedged(state, 1)->policy.budget.floor = 0;
    assert_is_not_hedged(*state, 1);
}

static void a_hedge_needs_another_endpoint(void **state) {
    hedged(state, 1)->has_no_other_endpoint = true;
    assert_is_not_hedged(*state, 1);
}

static void a_call_that_waits_for_a_slot_is_not_hedged(void **state) {
    hedged(state, 1)->has_no_slot = true;
    assert_is_not_hedged(*state, 1);
}

static void take_random_step(struct fixture *f, uint64_t *seed, size_t *sent) {
    size_t index = f->count - 1 - unit_random(seed, (uint32_t)size_min(f->count, 2));
    struct call *attempt = f->attempts[index].call;
    uint32_t step = unit_random(seed, 40);
    size_t length = unit_random(seed, 20000);
    if (step == 0) {
        call_cancel(f->call);
    } else if (step < 8 && f->call->state == CALL_OPEN) {
        send_bytes(f, length);
        *sent += length;
    } else if (step < 10 && f->call->state == CALL_OPEN) {
        call_half_close(f->call);
    } else if (step < 14 && attempt && !f->recorder.heads) {
        give_head(f, index, step == 10 ? 200 : 503);
    } else if (step < 20 && attempt) {
        relay(f, index, step == 14 ? RPC_OK : RPC_UNAVAILABLE, NULL);
    } else if (step < 30) {
        loop_advance(f->loop, DELAY);
    } else {
        loop_turn(f->loop, false);
    }
}

static void in_any_order_a_live_attempt_has_the_whole_request_and_the_call_ends_once(void **state) {
    for (uint64_t round = 1; round <= 2000; round++) {
        uint64_t seed = round;
        size_t sent = 0;
        set_up(state);
        struct fixture *f = hedged(state, 4);
        start(f, 0);
        while (!f->recorder.completions) {
            take_random_step(f, &seed, &sent);
            for (size_t i = 0; i < f->count; i++)
                if (!f->attempts[i].stops)
                    assert_int_equal(f->attempts[i].sent, sent);
        }
        assert_in_range(f->count, 1, 8);
        assert_in_range(f->recorder.heads, 0, 1);
        tear_down(state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_first_head_wins_and_its_stream_passes_through),
        TEST(a_prompt_head_means_no_hedge),
        TEST(a_failure_before_the_delay_is_the_answer),
        TEST(a_call_that_ends_while_its_first_attempt_starts_leaves_no_timer),
        TEST(a_backends_own_error_wins_the_race),
        TEST(a_failure_of_the_gateways_leaves_the_other_running),
        TEST(an_http_503_leaves_the_other_running),
        TEST(when_both_fail_in_one_turn_the_later_is_seen),
        TEST(a_hedged_round_that_fails_is_retried),
        TEST(a_long_request_keeps_only_the_attempt_that_is_ahead),
        TEST(a_long_request_is_not_hedged),
        TEST(a_request_of_just_64_kib_is_hedged),
        TEST(a_hedge_needs_budget),
        TEST(a_hedge_needs_another_endpoint),
        TEST(a_call_that_waits_for_a_slot_is_not_hedged),
        cmocka_unit_test(in_any_order_a_live_attempt_has_the_whole_request_and_the_call_ends_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
