#include "rpc/base/budget.h"
#include "rpc/fanout/async_merge.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

struct manual_offload {
    struct offload offload;
    struct task *task;
};

static bool keep_task(struct offload *offload, struct task *task) {
    CONTAINER_OF(offload, struct manual_offload, offload)->task = task;
    return true;
}

static void an_offloaded_merge_keeps_its_replies_when_its_container_is_freed(void **state) {
    struct container *container = calloc(1, sizeof *container);
    container->call.loop = *state;
    container->member_count = 1;
    static struct proto_field field = {.number = 2};
    static const struct proto_message type = {.fields = &field, .field_count = 1};
    size_t used = budget_used();
    struct buffer reply = {0};
    assert_true(buffer_add(&reply, slice_of(TEXT("\x08\x01"))));
    struct async_merge *async =
        async_merge_new(container, &(struct merge_plan){.type = &type}, NULL);
    struct manual_offload manual = {.offload.submit = keep_task};
    async_merge_add(async, &reply);
    async_merge_start(async, &manual.offload);

    async_merge_release(async);
    free(container);
    assert_true(budget_used() > used);
    manual.task->run(manual.task);
    loop_turn(*state, false);
    assert_int_equal(budget_used(), used);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(an_offloaded_merge_keeps_its_replies_when_its_container_is_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
