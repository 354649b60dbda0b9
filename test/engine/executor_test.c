#include "engine/executor.h"
#include "engine/messages.h"
#include "rpc/grpc/stream.h"
#include "test/support/engine_rig.h"
#include "test/support/fake_call.h"
#include "test/support/unit.h"

/* Executors. */

enum { MAX_STEPS = 8 };

struct script {
    struct executor executor;
    struct step steps[MAX_STEPS];
    size_t step_count, answer_count;
    enum rpc_code codes[MAX_STEPS];
};

static void on_answer(struct executor *executor, struct step *step) {
    struct script *script = CONTAINER_OF(executor, struct script, executor);
    CHECK(step == &script->steps[script->answer_count]);
    script->codes[script->answer_count++] = step->status.code;
    executor_shift(executor);
}

static void add(struct script *script, enum step_kind kind, struct job *job) {
    script->steps[script->step_count] = (struct step){.kind = kind, .job = job};
    executor_add(&script->executor, &script->steps[script->step_count++]);
}

static struct probe *add_probe(struct engine_rig *rig, struct script *script, const char *name) {
    struct probe *probe = probe_of_op(rig, "host", "");
    job_store_as(probe->job, text_of(name));
    add(script, STEP_JOB, probe->job);
    probe->job = NULL;
    return probe;
}

static void L4_a_failure_poisons_pending_and_later_steps_until_a_clear(void **state) {
    struct engine_rig *rig = *state;
    static struct script script;
    rig_set_slots(rig, 2);
    executor_init(&script.executor, rig->loop, on_answer);
    struct probe *failing = add_probe(rig, &script, "a"), *pending = add_probe(rig, &script, "b");
    latch_open(&pending->may_return);
    assert_true(latch_wait(&failing->started));
    assert_true(rig_object(rig, "b")->is_pending);
    failing->code = RPC_DATA_LOSS;
    latch_open(&failing->may_return);
    rig_await(rig, &script.answer_count, 2);

    struct probe *later = add_probe(rig, &script, "c");
    add(&script, STEP_WAIT, NULL);
    add(&script, STEP_CLEAR, NULL);
    latch_open(&later->may_return);
    latch_open(&add_probe(rig, &script, "d")->may_return);
    rig_await(rig, &script.answer_count, 6);
    for (size_t i = 0; i < 6; i++)
        assert_int_equal(script.codes[i], i < 4 ? RPC_DATA_LOSS : RPC_OK);
    assert_int_equal(pending->ran_as + later->ran_as, 0);
    assert_text(status_message(&rig_object(rig, "c")->status), "probe 0 failed");
    executor_fini(&script.executor);
}

static void L4_a_late_failure_from_before_a_clear_cannot_poison_again(void **state) {
    struct engine_rig *rig = *state;
    static struct script script;
    executor_init(&script.executor, rig->loop, on_answer);
    struct probe *failing = add_probe(rig, &script, "a");
    assert_true(latch_wait(&failing->started));
    add(&script, STEP_CLEAR, NULL);
    latch_open(&add_probe(rig, &script, "b")->may_return);
    add(&script, STEP_WAIT, NULL);
    loop_turn(rig->loop, false);
    failing->code = RPC_DATA_LOSS;
    latch_open(&failing->may_return);
    rig_await(rig, &script.answer_count, 4);
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(script.codes[i], i == 0 ? RPC_DATA_LOSS : RPC_OK);
    executor_fini(&script.executor);
}

static void L5_the_steps_of_a_stream_that_has_gone_are_skipped(void **state) {
    struct engine_rig *rig = *state;
    static struct script script;
    executor_init(&script.executor, rig->loop, on_answer);
    struct probe *running = add_probe(rig, &script, "a"), *queued = add_probe(rig, &script, "b");
    assert_true(latch_wait(&running->started));
    while (script.executor.steps.first)
        executor_abandon(&script.executor, &(struct status){.code = RPC_CANCELLED});
    executor_fini(&script.executor);
    latch_open(&running->may_return);
    assert_int_equal(probe_finish(probe_start(probe_of_op(rig, "host", "a"))), RPC_CANCELLED);
    assert_int_equal(rig_object(rig, "b")->status.code, RPC_CANCELLED);
    assert_int_equal(queued->ran_as + script.answer_count, 0);
}

/* Copies. */

struct sender {
    struct source source;
    struct engine_rig *rig;
    struct fake fetch;
    size_t frees;
    struct copy *copy;
    struct probe *owner;
};

static struct call *open_fetch(struct source *source, struct caller *caller) {
    struct sender *sender = CONTAINER_OF(source, struct sender, source);
    return fake_open(&sender->fetch, sender->rig->loop, caller);
}

static void free_source(struct source *source) {
    CONTAINER_OF(source, struct sender, source)->frees++;
}

/* Returns once "x" has been given room for four bytes, and has received two. */
static void start_copy(struct engine_rig *rig, struct sender *sender) {
    *sender = (struct sender){{"peer", 1, open_fetch, free_source}, rig, .owner = probe_new(rig)};
    sender->copy = copy_new(rig->engine, rig->loop, TEXT("x"), &sender->source, 1024, NULL);
    job_submit(copy_job(sender->copy));
    copy_start(sender->copy, &sender->owner->owner);

    struct string message = {0};
    size_t mark = wire_begin(&message, GetResponse_info);
    object_info_add(&message, &(struct object_report){.layout = {TENSOR_BYTES, 1, {4}, 4}}, NULL);
    wire_end(&message, mark);
    wire_add_bytes(&message, GetResponse_data, TEXT("ab"));
    grpc_deliver_prefix(sender->fetch.call, message.length);
    call_deliver_data(sender->fetch.call, slice_of(string_text(&message)));
    grpc_deliver_prefix(sender->fetch.call, 0); /* This is read only once there is room. */
    rig_await(rig, &sender->fetch.credited, (size_t)2 * GRPC_PREFIX_SIZE + message.length);
    string_fini(&message);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 4);
}

static void L6_a_copy_outlives_its_owner(void **state) {
    struct engine_rig *rig = *state;
    struct sender sender;
    start_copy(rig, &sender);
    fake_succeed(&sender.fetch); /* Its completion is queued when the copy is released. */
    copy_release(sender.copy, &(struct status){.code = RPC_CANCELLED});
    assert_int_equal(sender.frees, 0);
    loop_turn(rig->loop, false);
    assert_int_equal(sender.frees, 1);
    assert_int_equal(sender.owner->completions, 0);
    assert_int_equal(rig_object(rig, "x")->status.code, RPC_CANCELLED);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 0);
}

static void L6_the_senders_error_is_reported_and_the_destination_carries_it(void **state) {
    struct engine_rig *rig = *state;
    struct sender sender;
    start_copy(rig, &sender);
    struct probe *dependant = probe_start(probe_of_op(rig, "host", "x"));
    fake_fail(&sender.fetch, RPC_PERMISSION_DENIED, "no more");
    assert_int_equal(probe_finish(sender.owner), RPC_PERMISSION_DENIED);
    copy_release(sender.copy, &sender.owner->status);
    assert_int_equal(probe_finish(dependant), RPC_PERMISSION_DENIED);
    assert_text(status_message(&rig_object(rig, "x")->status), "copying from peer: no more");
}

static void a_copy_that_is_cut_short_is_data_loss(void **state) {
    struct sender sender;
    start_copy(*state, &sender);
    fake_succeed(&sender.fetch);
    assert_int_equal(probe_finish(sender.owner), RPC_DATA_LOSS);
    copy_release(sender.copy, &sender.owner->status);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(L4_a_failure_poisons_pending_and_later_steps_until_a_clear),
        engine_test(L4_a_late_failure_from_before_a_clear_cannot_poison_again),
        engine_test(L5_the_steps_of_a_stream_that_has_gone_are_skipped),
        engine_test(L6_a_copy_outlives_its_owner),
        engine_test(L6_the_senders_error_is_reported_and_the_destination_carries_it),
        engine_test(a_copy_that_is_cut_short_is_data_loss),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
