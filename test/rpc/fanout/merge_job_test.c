#include "rpc/base/budget.h"
#include "rpc/fanout/merge_job.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

struct manual_offload {
    struct offload offload;
    struct task *task;
};

static bool keep_task(struct offload *offload, struct task *task) {
    CONTAINER_OF(offload, struct manual_offload, offload)->task = task;
    return true;
}

static void an_offloaded_merge_keeps_its_replies_when_its_owner_frees_it(void **state) {
    static const char zeros[OFFLOAD_FROM];
    size_t used = budget_used();
    struct buffer reply = {0};
    assert_true(buffer_add(&reply, slice_of((struct text){zeros, sizeof zeros})));
    struct merge_plan *plan;
    assert_int_equal(merge_plan_new(&(struct merge_rules){0}, NULL, NULL, &plan).code, RPC_OK);
    struct merge_job *job = merge_job_new(*state, plan, sizeof zeros, 1);
    struct manual_offload manual = {.offload.submit = keep_task};
    merge_job_add(job, &reply);
    assert_false(merge_job_run(job, &manual.offload));

    merge_plan_release(plan);
    merge_job_free(job);
    assert_true(budget_used() > used);
    manual.task->run(manual.task);
    loop_turn(*state, false);
    assert_int_equal(budget_used(), used);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(an_offloaded_merge_keeps_its_replies_when_its_owner_frees_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
