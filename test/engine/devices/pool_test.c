#include "engine/devices/pool.h"
#include "rpc/base/file.h"
#include "test/support/latch.h"
#include "test/support/unit.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { WORKERS = 3, CYCLES = 1000 };

struct fixture {
    struct pool *pool;
    struct task tasks[WORKERS];
    atomic_size_t entered, ran;
    _Atomic pid_t blocker; /* A thread that is about to block in the pool. */
    struct latch started, may_go, done;
    atomic_bool was_taken;
};

static struct fixture f;

static int set_up(void **state) {
    f = (struct fixture){0};
    latch_init(&f.started);
    latch_init(&f.may_go);
    latch_init(&f.done);
    return 0;
}

static int tear_down(void **state) {
    pool_free(f.pool);
    latch_fini(&f.started);
    latch_fini(&f.may_go);
    latch_fini(&f.done);
    return 0;
}

/* There is no latch for "has blocked", so the kernel is asked. A thread that is gone counts too. */
static void await_blocker(void) {
    for (bool is_blocked = false; !is_blocked; sched_yield()) {
        if (!f.blocker)
            continue;
        char path[64];
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)f.blocker);
        struct string stat = {0};
        is_blocked = file_read(path, 4096, &stat) || strstr(string_text(&stat).data, ") S ");
        string_fini(&stat);
    }
}

static struct status enter_last_late_and_fail(void *argument) {
    if (++f.entered < WORKERS)
        return (struct status){0};
    await_blocker();
    return status_new(RPC_FAILED_PRECONDITION, "no luck");
}

static void L8_a_pool_has_started_only_when_every_worker_has_signalled(void **state) {
    f.pool = pool_new(&(struct pool_settings){"test", .enter = enter_last_late_and_fail});
    pool_grow(f.pool, WORKERS);
    f.blocker = gettid();
    struct status status = pool_await(f.pool);
    assert_text(status_message(&status), "no luck");
    status_fini(&status);
}

static void count(struct task *task) {
    f.ran++;
}

static void L8_stopping_straight_after_starting_is_safe(void **state) {
    for (size_t cycle = 0; cycle < CYCLES; cycle++) {
        struct pool *pool = pool_new(&(struct pool_settings){"test", .min_workers = WORKERS});
        f.tasks[0].run = count;
        assert_true(pool_submit(pool, &f.tasks[0]));
        if (cycle % 2)
            assert_int_equal(pool_await(pool).code, RPC_OK);
        pool_free(pool);
        assert_int_equal(f.ran, cycle + 1);
    }
}

static void *stop(void *argument) {
    f.blocker = gettid();
    pool_stop(f.pool);
    return (void *)f.ran; // NOLINT(performance-no-int-to-ptr)
}

static void hold(struct task *task) {
    latch_open(&f.started);
    if (latch_wait(&f.may_go))
        f.ran++;
}

static void hold_then_submit(struct task *task) {
    hold(task);
    f.was_taken = pool_submit(f.pool, &f.tasks[1]);
    latch_open(&f.done);
}

/* Lets the first task go once a stop is waiting for it. */
static pthread_t stop_during_first(size_t task_count) {
    f.pool = pool_new(&(struct pool_settings){"test", .min_workers = 1});
    for (size_t i = 0; i < task_count; i++)
        assert_true(pool_submit(f.pool, &f.tasks[i]));
    assert_true(latch_wait(&f.started));
    pthread_t stopper;
    assert_int_equal(pthread_create(&stopper, NULL, stop, NULL), 0);
    await_blocker();
    latch_open(&f.may_go);
    return stopper;
}

static void L7_no_lock_is_held_while_a_worker_is_joined(void **state) {
    f.tasks[0].run = hold_then_submit;
    f.tasks[1].run = count;
    pthread_t stopper = stop_during_first(1);
    assert_true(latch_wait(&f.done));
    pthread_join(stopper, NULL);
    assert_int_equal(f.ran, 1 + f.was_taken);
    assert_false(pool_submit(f.pool, &f.tasks[1]));
}

static void L10_stop_runs_what_is_queued_and_joins(void **state) {
    f.tasks[0].run = hold;
    f.tasks[1].run = f.tasks[2].run = count;
    void *ran_by_then;
    pthread_join(stop_during_first(3), &ran_by_then);
    assert_int_equal((size_t)ran_by_then, 3);
}

#define pool_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        pool_test(L7_no_lock_is_held_while_a_worker_is_joined),
        pool_test(L8_a_pool_has_started_only_when_every_worker_has_signalled),
        pool_test(L8_stopping_straight_after_starting_is_safe),
        pool_test(L10_stop_runs_what_is_queued_and_joins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
