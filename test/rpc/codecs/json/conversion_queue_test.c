/* Tests the order of conversion jobs. The test's thread acts as the pool. */
#include "rpc/codecs/json/conversion_queue.h"

#include "test/support/unit.h"

struct named_job {
    struct conversion_job job;
    char name;
    bool yields;
};

static struct list tasks;
static struct string order; /* A job's name when it starts, and a dot when it ends. */

static bool keep_task(struct offload *offload, struct task *task) {
    list_append(&tasks, &task->link);
    return true;
}

static void run(struct conversion_job *job) {
    struct named_job *named = CONTAINER_OF(job, struct named_job, job);
    string_add(&order, (struct text){&named->name, 1});
    if (named->yields)
        conversion_queue_yield(job);
    string_add(&order, TEXT("."));
}

static void submit(struct named_job *named, size_t size, size_t client_bytes) {
    static struct offload pool = {keep_task};
    named->job.run = run;
    assert_true(conversion_queue_submit(&named->job, &pool, size, client_bytes));
}

static void assert_runs(const char *expected) {
    for (struct link *link; (link = list_shift(&tasks));)
        CONTAINER_OF(link, struct task, link)->run(CONTAINER_OF(link, struct task, link));
    assert_text(string_text(&order), expected);
    string_fini(&order);
}

/* Classes are served round-robin, so running a job of this size decides which class is next. */
static void run_one_of(size_t size) {
    struct named_job job = {.name = 'x'};
    submit(&job, size, 0);
    assert_runs("x.");
}

static void a_running_job_yields_only_to_a_smaller_one(void **state) {
    struct named_job first = {.name = 'A', .yields = true}, second = {.name = 'B', .yields = true};
    struct named_job small = {.name = 's', .yields = true};
    run_one_of(1 << 20);
    submit(&first, 8 << 20, 0);
    submit(&second, 8 << 20, 0);
    submit(&small, 300 << 10, 0);
    assert_runs("As..B.");
}

static void a_client_with_a_backlog_does_not_keep_another_waiting(void **state) {
    struct named_job backlog[] = {{.name = '1'}, {.name = '2'}, {.name = '3'}};
    struct named_job other = {.name = 'o'};
    run_one_of(1 << 20);
    for (size_t i = 0; i < LENGTH(backlog); i++)
        submit(&backlog[i], 300 << 10, 64 << 20);
    submit(&other, 300 << 10, 300 << 10);
    assert_runs("1.o.2.3.");
}

static void only_a_waiting_job_can_be_withdrawn(void **state) {
    struct named_job gone = {.name = 'g'}, kept = {.name = 'k'};
    submit(&gone, 1000, 0);
    submit(&kept, 1000, 0);
    assert_true(conversion_queue_withdraw(&gone.job));
    assert_runs("k.");
    assert_false(conversion_queue_withdraw(&kept.job));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_running_job_yields_only_to_a_smaller_one),
        cmocka_unit_test(a_client_with_a_backlog_does_not_keep_another_waiting),
        cmocka_unit_test(only_a_waiting_job_can_be_withdrawn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
