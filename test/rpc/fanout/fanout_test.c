/* A fan-out whose merge is offloaded. The test runs the worker's task itself. */
#include "rpc/fanout/fanout.h"
#include "rpc/grpc/stream.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

static struct fake shard;
static struct task *offloaded;

/* Defined here so that the linker leaves the real function out. */
struct call *forward_new(const struct target *target, const struct request *request,
                         struct caller *caller) {
    return fake_open(&shard, target->channel->loop, caller);
}

static bool keep_task(struct offload *offload, struct task *task) {
    offloaded = task;
    return true;
}

static void the_deadline_holds_while_the_merge_waits(void **state) {
    static struct proto_field field = {.number = 2};
    static const struct proto_message type = {.fields = &field, .field_count = 1};
    static const char letters[OFFLOAD_FROM];
    struct loop *loop = *state;
    struct endpoint endpoint = {0};
    struct subchannel subchannel = {.endpoint = &endpoint};
    struct channel channel = {.loop = loop,
                              .subchannel_list = calloc(1, sizeof(struct subchannel_list) +
                                                               sizeof(struct subchannel_entry))};
    CHECK(channel.subchannel_list);
    channel.subchannel_list->references = channel.subchannel_list->count = 1;
    channel.subchannel_list->entries[0].subchannel = &subchannel;
    struct request request = {.deadline_ns = loop_after(loop, SECOND)};
    struct merge_plan *plan;
    assert_int_equal(merge_plan_new(&(struct merge_rules){0},
                                    &(struct proto_method){.output = &type}, NULL, &plan)
                         .code,
                     RPC_OK);
    struct fanout_settings settings = {.merge = MERGE_CONCAT,
                                       .plan = plan,
                                       .message_size = 1 << 20,
                                       .offload = &(struct offload){keep_task}};
    struct recorder client;
    recorder_init(&client);
    struct call *call =
        fanout_new(&settings, &(struct target){.channel = &channel}, &request, &client.caller);
    call_start(call);
    grpc_send_message(call, (struct slice){0});
    call_half_close(call);
    grpc_deliver_prefix(shard.call, sizeof letters);
    call_deliver_data(shard.call, slice_of((struct text){letters, sizeof letters}));
    fake_succeed(&shard);
    loop_turn(loop, false);
    assert_non_null(offloaded);

    loop_advance(loop, SECOND);
    loop_turn(loop, false);
    assert_completed(&client, RPC_DEADLINE_EXCEEDED);
    assert_text(status_message(&client.status), "the deadline passed while waiting for the merge");
    offloaded->run(offloaded);
    loop_turn(loop, false);
    recorder_fini(&client);
    merge_plan_release(plan);
    free(channel.subchannel_list);
}

int main(void) {
    const struct CMUnitTest tests[] = {loop_test(the_deadline_holds_while_the_merge_waits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
