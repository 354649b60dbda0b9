#include "rpc/transport/http2/keepalive.h"

#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

struct fixture {
    struct loop *loop;
    struct keepalive keepalive;
    bool has_calls, is_silent, answers_probes, is_host_gone;
    size_t pings, probes, timeouts;
};

static struct fixture *fixture_of(struct keepalive *keepalive) {
    return CONTAINER_OF(keepalive, struct fixture, keepalive);
}

static bool has_calls(struct keepalive *keepalive) {
    return fixture_of(keepalive)->has_calls;
}

static void ping(struct keepalive *keepalive) {
    fixture_of(keepalive)->pings++;
}

static bool probe(struct keepalive *keepalive, int64_t since_ns) {
    fixture_of(keepalive)->probes++;
    return fixture_of(keepalive)->answers_probes;
}

static bool is_host_gone(struct keepalive *keepalive) {
    return fixture_of(keepalive)->is_host_gone;
}

static void on_silence(struct keepalive *keepalive, bool is_silent) {
    fixture_of(keepalive)->is_silent = is_silent;
}

static void on_timeout(struct keepalive *keepalive) {
    fixture_of(keepalive)->timeouts++;
}

static int set_up(void **state) {
    static const struct keepalive_ops ops = {has_calls,    ping,       probe,
                                             is_host_gone, on_silence, on_timeout};
    struct fixture *f = *state = calloc(1, sizeof *f);
    CHECK(f);
    f->loop = stepped_loop_new();
    keepalive_init(&f->keepalive, &ops, f->loop,
                   (struct keepalive_settings){8 * SECOND, 300 * SECOND});
    f->answers_probes = true;
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    keepalive_fini(&f->keepalive);
    loop_free(f->loop);
    free(f);
    return 0;
}

static void pass(struct fixture *f, int seconds) {
    while (seconds--)
        loop_advance(f->loop, SECOND);
}

static void open_call(struct fixture *f) {
    f->has_calls = true;
    keepalive_note_call(&f->keepalive);
}

static void a_silent_backend_is_pinged_after_the_interval_and_then_times_out(void **state) {
    struct fixture *f = *state;
    open_call(f);
    pass(f, 8);
    assert_int_equal(f->pings, 0);
    pass(f, 2);
    assert_int_equal(f->pings, 1);
    pass(f, 3);
    assert_false(f->is_silent);
    pass(f, 1);
    assert_true(f->is_silent);
    f->has_calls = false;
    pass(f, 295);
    assert_int_equal(f->timeouts, 0);
    pass(f, 1);
    assert_int_equal(f->timeouts, 1);
}

static void a_backend_that_computes_for_minutes_keeps_its_connection(void **state) {
    struct fixture *f = *state;
    open_call(f);
    pass(f, 280);
    keepalive_note_input(&f->keepalive);
    assert_false(f->is_silent);
    pass(f, 300); /* The server has only just read the first ping. */
    assert_int_equal(f->pings, 1);
    assert_int_equal(f->timeouts, 0);
}

static void an_unreachable_host_is_closed_before_the_timeout(void **state) {
    struct fixture *f = *state;
    open_call(f);
    pass(f, 30);
    f->is_host_gone = true;
    pass(f, 4);
    assert_int_equal(f->timeouts, 1);
}

static void a_freeze_after_an_answered_ping_is_found_by_a_probe(void **state) {
    struct fixture *f = *state;
    open_call(f);
    pass(f, 10);
    keepalive_note_input(&f->keepalive);
    pass(f, 60);
    assert_true(f->probes > 0 && f->pings == 1 && !f->is_silent);
    f->answers_probes = false;
    pass(f, 10);
    assert_true(f->is_silent);
}

static void unanswered_probes_cause_no_more_pings_than_a_server_tolerates(void **state) {
    struct fixture *f = *state;
    f->answers_probes = false;
    open_call(f);
    for (size_t seconds = 0, answered = 0; seconds < 300; seconds++) {
        pass(f, 1);
        if (answered < f->pings)
            keepalive_note_input(&f->keepalive);
        answered = f->pings;
        assert_false(f->is_silent);
    }
    assert_int_equal(f->pings, 3);
}

static void a_backend_that_keeps_sending_is_never_pinged(void **state) {
    struct fixture *f = *state;
    open_call(f);
    for (int i = 0; i < 100; i++) {
        pass(f, 7);
        keepalive_note_input(&f->keepalive);
    }
    assert_int_equal(f->pings, 0);
}

static void a_second_ping_waits_for_a_reply_or_five_minutes(void **state) {
    struct fixture *f = *state;
    open_call(f);
    pass(f, 10);
    keepalive_note_input(&f->keepalive);
    pass(f, 300);
    assert_int_equal(f->pings, 1);
    pass(f, 12);
    assert_int_equal(f->pings, 2);
    keepalive_note_input(&f->keepalive);
    keepalive_note_reply(&f->keepalive);
    pass(f, 10);
    assert_int_equal(f->pings, 3);
    assert_int_equal(f->timeouts, 0);
}

static void an_idle_connection_has_no_timer(void **state) {
    struct fixture *f = *state;
    open_call(f);
    f->has_calls = false;
    pass(f, 2);
    assert_false(timer_is_running(&f->keepalive.timer));
}

static void calls_shorter_than_the_interval_still_find_a_frozen_backend(void **state) {
    struct fixture *f = *state;
    for (int i = 0; i < 3; i++) {
        open_call(f);
        pass(f, 3);
        f->has_calls = false;
        pass(f, 5);
    }
    assert_int_equal(f->pings, 1);
}

static void with_no_interval_nothing_happens(void **state) {
    struct fixture *f = *state;
    f->keepalive.settings.interval_ns = 0;
    open_call(f);
    assert_false(timer_is_running(&f->keepalive.timer));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_silent_backend_is_pinged_after_the_interval_and_then_times_out),
        TEST(a_backend_that_computes_for_minutes_keeps_its_connection),
        TEST(an_unreachable_host_is_closed_before_the_timeout),
        TEST(a_freeze_after_an_answered_ping_is_found_by_a_probe),
        TEST(unanswered_probes_cause_no_more_pings_than_a_server_tolerates),
        TEST(a_backend_that_keeps_sending_is_never_pinged),
        TEST(a_second_ping_waits_for_a_reply_or_five_minutes),
        TEST(an_idle_connection_has_no_timer),
        TEST(calls_shorter_than_the_interval_still_find_a_frozen_backend),
        TEST(with_no_interval_nothing_happens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
