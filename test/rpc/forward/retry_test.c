#include "test/rpc/forward/fixture.h"

static void each_attempt_gets_the_whole_request_and_the_last_failure_is_unchanged(void **state) {
    struct fixture *f = *state;
    start(f, 10);
    call_half_close(f->call);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(f->attempts[i].sent, 10);
        assert_int_equal(f->attempts[i].half_closes, 1);
        assert_int_equal(f->announced[i], i);
        relay(f, i, RPC_UNAVAILABLE, NULL);
        pass(f, SECOND);
    }
    expect(f, RPC_UNAVAILABLE, 3);
    assert_true(f->recorder.status.is_relayed);
    assert_text(status_message(&f->recorder.status), "attempt 2");
}

static void the_backoff_doubles_four_times_with_jitter_in_its_upper_half(void **state) {
    struct fixture *f = *state;
    f->policy.attempts = 8;
    start(f, 1);
    for (size_t i = 0; i < 7; i++) {
        int64_t half_ns = (BACKOFF << size_min(i, 4)) / 2;
        relay(f, i, RPC_UNAVAILABLE, NULL);
        pass(f, half_ns - 1);
        assert_int_equal(f->count, i + 1);
        pass(f, half_ns + 1);
        assert_int_equal(f->count, i + 2);
    }
    fake_succeed(&f->attempts[7]);
    expect(f, RPC_OK, 8);
}

static void another_code_is_not_retried(void **state) {
    struct fixture *f = *state;
    start(f, 1);
    relay(f, 0, RPC_INTERNAL, NULL);
    expect(f, RPC_INTERNAL, 1);
}

static void a_failure_after_the_head_is_not_retried(void **state) {
    struct fixture *f = *state;
    start(f, 1);
    give_head(f, 0, 200);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    expect(f, RPC_UNAVAILABLE, 1);
}

static void an_http_503_is_dropped_unless_it_is_the_last(void **state) {
    struct fixture *f = *state;
    f->policy.attempts = 2;
    start(f, 1);
    give_head(f, 0, 503);
    send_bytes(f, RETRY_BODY_SIZE); /* While the cancelled attempt has yet to complete. */
    assert_int_equal(f->attempts[0].code, RPC_CANCELLED);
    assert_int_equal(f->recorder.heads, 0);
    pass(f, BACKOFF);
    assert_int_equal(f->attempts[1].sent, RETRY_BODY_SIZE + 1);
    give_head(f, 1, 503);
    assert_int_equal(f->recorder.heads, 1);
    fake_succeed(&f->attempts[1]);
    expect(f, RPC_OK, 2);
}

static void pushback_sets_the_delay_or_forbids_the_retry(void **state) {
    struct fixture *f = *state;
    start(f, 1);
    relay(f, 0, RPC_UNAVAILABLE, "7000");
    pass(f, 7 * SECOND - 1);
    assert_int_equal(f->count, 1);
    pass(f, 1);
    relay(f, 1, RPC_UNAVAILABLE, "-1");
    expect(f, RPC_UNAVAILABLE, 2);
}

static void a_retry_that_could_not_start_in_time_is_not_waited_for(void **state) {
    struct fixture *f = *state;
    f->request.deadline_ns = loop_after(f->loop, BACKOFF / 2);
    start(f, 1);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    expect(f, RPC_UNAVAILABLE, 1);
}

static void a_body_of_64_kib_is_retried_and_one_byte_more_is_not(void **state) {
    struct fixture *f = *state;
    start(f, 65536);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    pass(f, BACKOFF);
    send_bytes(f, 1);
    assert_int_equal(f->attempts[1].sent, 65537);
    relay(f, 1, RPC_UNAVAILABLE, NULL);
    expect(f, RPC_UNAVAILABLE, 2);
}

static void what_comes_during_the_backoff_is_sent_and_each_byte_is_credited_once(void **state) {
    struct fixture *f = *state;
    start(f, 10);
    call_deliver_credit(f->attempts[0].call, 6);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    send_bytes(f, 1); /* The attempt has ended, but not completed. */
    pass(f, 0);
    send_bytes(f, 2);
    call_half_close(f->call);
    pass(f, BACKOFF);
    assert_int_equal(f->attempts[1].sent, 13);
    assert_int_equal(f->attempts[1].half_closes, 1);
    call_deliver_credit(f->attempts[1].call, 4);
    assert_int_equal(f->recorder.credited, 6);
    call_deliver_credit(f->attempts[1].call, 9);
    assert_int_equal(f->recorder.credited, 13);
    fake_succeed(&f->attempts[1]);
    expect(f, RPC_OK, 2);
}

static void a_cancel_during_the_backoff_makes_no_attempt(void **state) {
    struct fixture *f = *state;
    start(f, 1);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    pass(f, 0);
    call_cancel(f->call);
    pass(f, SECOND);
    expect(f, RPC_CANCELLED, 1);
}

static void a_cancel_just_after_the_decision_makes_no_attempt(void **state) {
    struct fixture *f = *state;
    start(f, 1);
    give_head(f, 0, 503);
    call_cancel(f->call);
    pass(f, SECOND);
    expect(f, RPC_CANCELLED, 1);
}

static void a_spent_budget_stops_retries(void **state) {
    struct fixture *f = *state;
    f->policy.budget.floor = 1;
    start(f, 1);
    relay(f, 0, RPC_UNAVAILABLE, NULL);
    pass(f, BACKOFF);
    relay(f, 1, RPC_UNAVAILABLE, NULL);
    expect(f, RPC_UNAVAILABLE, 2);
}

static size_t drain(struct retry_budget *budget, int64_t now_ns) {
    size_t count = 0;
    while (retry_budget_take(budget, (struct retry_budget_settings){20, 5}, now_ns))
        count++;
    return count;
}

static void the_budget_is_a_floor_and_a_share_of_recent_calls(void **state) {
    struct retry_budget budget = {0};
    for (int i = 0; i < 100; i++)
        retry_budget_note_call(&budget, 100 * SECOND);
    assert_int_equal(drain(&budget, 104 * SECOND), 25);
    assert_int_equal(drain(&budget, 109 * SECOND), 0);
    assert_int_equal(drain(&budget, 110 * SECOND), 5);
    assert_int_equal(drain(&budget, 500 * SECOND), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_attempt_gets_the_whole_request_and_the_last_failure_is_unchanged),
        TEST(the_backoff_doubles_four_times_with_jitter_in_its_upper_half),
        TEST(another_code_is_not_retried),
        TEST(a_failure_after_the_head_is_not_retried),
        TEST(an_http_503_is_dropped_unless_it_is_the_last),
        TEST(pushback_sets_the_delay_or_forbids_the_retry),
        TEST(a_retry_that_could_not_start_in_time_is_not_waited_for),
        TEST(a_body_of_64_kib_is_retried_and_one_byte_more_is_not),
        TEST(what_comes_during_the_backoff_is_sent_and_each_byte_is_credited_once),
        TEST(a_cancel_during_the_backoff_makes_no_attempt),
        TEST(a_cancel_just_after_the_decision_makes_no_attempt),
        TEST(a_spent_budget_stops_retries),
        cmocka_unit_test(the_budget_is_a_floor_and_a_share_of_recent_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
