#include "rpc/base/string.h"
#include "test/support/latch.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

/* A task that adds its letter to a trace, then defers `next`. */
struct step {
    struct task task;
    struct loop *loop;
    struct string *trace;
    char letter;
    struct step *next;
};

static void run_step(struct task *task) {
    struct step *step = CONTAINER_OF(task, struct step, task);
    string_add(step->trace, (struct text){&step->letter, 1});
    if (step->next)
        loop_defer(step->loop, &step->next->task);
}

static void deferred_tasks_run_in_order_then_posted_tasks_then_flushes(void **state) {
    struct loop *loop = *state;
    struct string trace = {0};
    struct step steps[9];
    for (size_t i = 0; i < LENGTH(steps); i++)
        steps[i] = (struct step){{.run = run_step}, loop, &trace, (char)('a' + i), NULL};
    steps[0].next = &steps[4];
    steps[5].next = &steps[6]; /* A task that a flush defers goes before the next flush. */
    loop_defer_flush(loop, &steps[5].task);
    loop_defer_flush(loop, &steps[7].task);
    loop_defer_flush(loop, &steps[5].task);
    loop_post(loop, &steps[2].task);
    loop_post(loop, &steps[3].task);
    loop_defer(loop, &steps[0].task);
    loop_defer(loop, &steps[8].task);
    loop_defer(loop, &steps[1].task);
    loop_defer(loop, &steps[0].task);
    task_cancel(&steps[8].task);
    assert_int_equal(trace.length, 0);
    loop_turn(loop, true);
    assert_text(string_text(&trace), "abcdefgh");
    string_fini(&trace);
}

struct alarm {
    struct timer timer;
    size_t fired_at; /* From next_moment, or zero. */
};

static void on_alarm(struct timer *timer) {
    CONTAINER_OF(timer, struct alarm, timer)->fired_at = next_moment();
}

enum { SENDERS = 3, MESSAGES = 2000 };

struct sender {
    pthread_t thread;
    struct loop *loop;
    size_t received, misordered; /* On the loop. */
    struct message {
        struct task task;
        struct sender *sender;
    } messages[MESSAGES];
};

static void receive(struct task *task) {
    struct sender *sender = CONTAINER_OF(task, struct message, task)->sender;
    sender->misordered += task != &sender->messages[sender->received++].task;
}

static void *post_messages(void *argument) {
    struct sender *sender = argument;
    for (size_t i = 0; i < MESSAGES; i++) {
        sender->messages[i] = (struct message){.task.run = receive, .sender = sender};
        loop_post(sender->loop, &sender->messages[i].task);
    }
    return NULL;
}

static void posts_from_other_threads_wake_the_loop_and_keep_their_order(void **state) {
    static struct sender senders[SENDERS];
    struct loop *loop = loop_new();
    struct alarm timeout = {.timer.on_due = on_alarm};
    timer_start(&timeout.timer, loop, loop_after(loop, TEST_TIMEOUT_S * SECOND));
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i].loop = loop;
        assert_int_equal(pthread_create(&senders[i].thread, NULL, post_messages, &senders[i]), 0);
    }
    for (size_t i = 0; i < SENDERS; i++) {
        while (senders[i].received < MESSAGES && !timeout.fired_at)
            loop_turn(loop, true);
        assert_int_equal(pthread_join(senders[i].thread, NULL), 0);
        assert_int_equal(senders[i].misordered, 0);
    }
    assert_int_equal(timeout.fired_at, 0);
    timer_stop(&timeout.timer);
    loop_free(loop);
}

static void overdue_timer_wakes_a_loop_on_the_real_clock(void **state) {
    struct loop *loop = loop_new();
    for (int64_t due_ns = -1; due_ns <= 1; due_ns++) {
        struct alarm alarm = {.timer.on_due = on_alarm};
        timer_start(&alarm.timer, loop, due_ns);
        loop_turn(loop, true);
        assert_int_not_equal(alarm.fired_at, 0);
    }
    loop_free(loop);
}

static void timers_fire_when_due_and_earliest_first(void **state) {
    struct loop *loop = *state;
    struct alarm alarms[3] = {
        {.timer.on_due = on_alarm}, {.timer.on_due = on_alarm}, {.timer.on_due = on_alarm}};
    for (size_t i = 0; i < LENGTH(alarms); i++)
        timer_start(&alarms[i].timer, loop, loop_after(loop, 10 + (int64_t)i));
    timer_start(&alarms[0].timer, loop, loop_after(loop, 20));
    timer_start(&alarms[1].timer, loop, loop_after(loop, INT64_MAX));
    assert_false(timer_is_running(&alarms[1].timer));
    loop_advance(loop, 11);
    assert_int_equal(alarms[0].fired_at + alarms[2].fired_at, 0);
    loop_advance(loop, 9);
    assert_in_range(alarms[2].fired_at, 1, alarms[0].fired_at);
    assert_int_equal(alarms[1].fired_at, 0);
}

static void read_space_is_never_reused_while_shared_and_its_pool_is_bounded(void **state) {
    struct buffer held = {0};
    struct chunk *chunk;
    uint8_t pinned = 0;
    for (uint8_t *space = loop_read_space(*state, &chunk); chunk && pinned < 100;
         space = loop_read_space(*state, &chunk)) {
        memset(space, pinned++, 2048);
        assert_true(buffer_add(&held, (struct slice){space, 2048, chunk}));
    }
    assert_in_range(pinned, 1, 99);
    struct text bytes = unit_flatten(&held);
    for (size_t i = 0; i < pinned; i++)
        assert_int_equal(bytes.data[i * 2048], i);
    buffer_clear(&held);
    loop_read_space(*state, &chunk);
    assert_non_null(chunk);
}

struct endless {
    struct task task;
    struct loop *loop;
    size_t steps;
};

static void take_step(struct task *task) {
    struct endless *self = CONTAINER_OF(task, struct endless, task);
    self->steps++;
    loop_defer_step(self->loop, task);
}

static void endless_steps_take_turns_and_let_the_turn_end(void **state) {
    struct endless work[2];
    for (size_t i = 0; i < LENGTH(work); i++) {
        work[i] = (struct endless){.task.run = take_step, .loop = *state};
        loop_defer_step(*state, &work[i].task);
    }
    for (int turn = 0; turn < 2; turn++)
        loop_turn(*state, true);
    assert_true(work[1].steps > 0);
    assert_in_range(work[0].steps, work[1].steps, work[1].steps + 1);
    for (size_t i = 0; i < LENGTH(work); i++)
        task_cancel(&work[i].task);
}

/* Restarts itself for a time that has passed, as a callback that trusts loop_recent can. */
struct overdue {
    struct timer timer;
    struct loop *loop;
    size_t firings;
};

static void restart_in_the_past(struct timer *timer) {
    struct overdue *self = CONTAINER_OF(timer, struct overdue, timer);
    if (++self->firings < 1000)
        timer_start(timer, self->loop, loop_now(self->loop) - 1);
}

static void a_timer_that_is_always_overdue_lets_the_turn_end(void **state) {
    struct overdue overdue = {.timer.on_due = restart_in_the_past, .loop = *state};
    timer_start_in(&overdue.timer, *state, 1);
    for (size_t turn = 1; turn <= 3; turn++) {
        loop_advance(*state, 1);
        assert_int_equal(overdue.firings, turn);
    }
    timer_stop(&overdue.timer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(deferred_tasks_run_in_order_then_posted_tasks_then_flushes),
        cmocka_unit_test(posts_from_other_threads_wake_the_loop_and_keep_their_order),
        cmocka_unit_test(overdue_timer_wakes_a_loop_on_the_real_clock),
        loop_test(endless_steps_take_turns_and_let_the_turn_end),
        loop_test(a_timer_that_is_always_overdue_lets_the_turn_end),
        loop_test(timers_fire_when_due_and_earliest_first),
        loop_test(read_space_is_never_reused_while_shared_and_its_pool_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
