#include "rpc/loop/offload.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

/* A job, and a pool that keeps its one task until the test runs it. */
struct fixture {
    struct offload_job job;
    struct offload pool;
    struct task *task;
    bool has_no_thread;
    size_t runs, completions, releases;
};

static bool keep_task(struct offload *pool, struct task *task) {
    struct fixture *f = CONTAINER_OF(pool, struct fixture, pool);
    f->task = task;
    return !f->has_no_thread;
}

static void work(struct offload_job *job) {
    CONTAINER_OF(job, struct fixture, job)->runs++;
}

static void on_done(struct offload_job *job) {
    CONTAINER_OF(job, struct fixture, job)->completions++;
}

static void release(struct offload_job *job) {
    CONTAINER_OF(job, struct fixture, job)->releases++;
}

static struct fixture fixture_on(struct loop *loop) {
    return (struct fixture){
        .job = {.loop = loop, .work = work, .on_done = on_done, .release = release},
        .pool.submit = keep_task};
}

static void assert_counts(struct fixture *f, size_t runs, size_t completions, size_t releases) {
    loop_turn(f->job.loop, false);
    assert_int_equal(f->runs, runs);
    assert_int_equal(f->completions, completions);
    assert_int_equal(f->releases, releases);
}

static void a_job_reports_on_its_loop_and_can_run_again(void **state) {
    struct fixture f = fixture_on(*state);
    for (size_t round = 1; round <= 2; round++) {
        assert_true(offload_job_submit(&f.job, &f.pool));
        f.task->run(f.task);
        assert_int_equal(f.completions, round - 1);
        assert_counts(&f, round, round, 0);
        assert_false(offload_job_cancel(&f.job));
    }
}

static void a_job_cancelled_in_the_queue_is_released_without_running(void **state) {
    struct fixture f = fixture_on(*state);
    assert_true(offload_job_submit(&f.job, &f.pool));
    assert_true(offload_job_cancel(&f.job));
    assert_counts(&f, 0, 0, 0);
    f.task->run(f.task);
    assert_counts(&f, 0, 0, 1);
}

static void a_job_cancelled_after_its_work_is_released_and_does_not_report(void **state) {
    struct fixture f = fixture_on(*state);
    assert_true(offload_job_submit(&f.job, &f.pool));
    f.task->run(f.task);
    assert_true(offload_job_cancel(&f.job));
    assert_counts(&f, 1, 0, 1);
}

static void a_refused_job_is_not_running(void **state) {
    struct fixture f = fixture_on(*state);
    f.has_no_thread = true;
    assert_false(offload_job_submit(&f.job, &f.pool));
    assert_false(offload_job_cancel(&f.job));
    assert_counts(&f, 0, 0, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(a_job_reports_on_its_loop_and_can_run_again),
        loop_test(a_job_cancelled_in_the_queue_is_released_without_running),
        loop_test(a_job_cancelled_after_its_work_is_released_and_does_not_report),
        loop_test(a_refused_job_is_not_running),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
