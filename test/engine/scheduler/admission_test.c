#include "test/support/engine_rig.h"
#include "test/support/unit.h"

/* A write whose client the test can stall. */
struct writer {
    struct probe *probe;
    struct slot_holder holder;
    size_t preemptions;
};

static void on_preempt(struct slot_holder *holder) {
    struct writer *writer = CONTAINER_OF(holder, struct writer, holder);
    writer->preemptions++;
    probe_release(writer->probe);
}

static struct probe *start_write(struct engine_rig *rig, size_t rank, size_t size) {
    struct probe *probe = probe_new(rig);
    probe->job = job_new(rig->engine, rig->loop, JOB_WRITE);
    job_store_as(probe->job, TEXT("w"));
    job_set_write_options(probe->job,
                          &(struct write_options){.layout = {TENSOR_BYTES, rank, {size}, size}});
    return probe_start(probe);
}

static void start_stalled(struct engine_rig *rig, struct writer *writer, size_t size) {
    *writer = (struct writer){start_write(rig, 1, size), .holder = {on_preempt}};
    assert_int_equal(probe_finish(writer->probe), RPC_OK);
    job_set_stalled(writer->probe->job, &writer->holder);
}

static void only_as_many_stalled_writes_are_preempted_as_necessary(void **state) {
    struct engine_rig *rig = *state;
    struct writer writers[3];
    for (size_t i = 0; i < LENGTH(writers); i++)
        start_stalled(rig, &writers[i], 300);
    assert_int_equal(probe_finish(start_write(rig, 1, 100)), RPC_OK);
    assert_int_equal(writers[0].preemptions + writers[1].preemptions + writers[2].preemptions, 0);
    assert_int_equal(probe_finish(start_write(rig, 1, 500)), RPC_OK);
    assert_int_equal(writers[0].preemptions + writers[1].preemptions + writers[2].preemptions, 2);
}

static void a_victim_is_not_preempted_if_it_resumes_ends_or_is_no_longer_needed(void **state) {
    struct engine_rig *rig = *state;
    struct writer writer;
    start_stalled(rig, &writer, 900);
    probe_release(start_write(rig, 1, 500));
    loop_turn(rig->loop, false);

    job_set_stalled(writer.probe->job, &writer.holder);
    struct probe *waiting = start_write(rig, 1, 500);
    job_set_stalled(writer.probe->job, NULL);
    loop_turn(rig->loop, false);

    job_set_stalled(writer.probe->job, &writer.holder);
    probe_release(writer.probe); /* Its preemption has been posted. */
    assert_int_equal(probe_finish(waiting), RPC_OK);
    loop_turn(rig->loop, false);
    assert_int_equal(writer.preemptions, 0);
}

static void of_two_growing_writes_that_would_wait_for_each_other_one_fails(void **state) {
    struct engine_rig *rig = *state;
    struct probe *writes[] = {start_write(rig, 0, 500), start_write(rig, 0, 500)};
    for (size_t i = 0; i < 2; i++) {
        void *to;
        assert_int_equal(probe_finish(writes[i]), RPC_OK);
        assert_int_equal(job_write(writes[i]->job, 500, &to).code, RPC_OK);
    }
    assert_false(job_grow(writes[0]->job, 1));
    assert_false(job_grow(writes[1]->job, 1));
    rig_await(rig, &writes[0]->completions, 2);
    rig_await(rig, &writes[1]->completions, 2);
    assert_int_equal(writes[0]->status.code, RPC_OK);
    assert_int_equal(writes[1]->status.code, RPC_RESOURCE_EXHAUSTED);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 501);
}

static void a_job_and_its_inline_tensors_are_charged_to_its_call(void **state) {
    enum { INPUT_SIZE = 1 << 20 };
    struct engine_rig *rig = *state;
    struct request request = {.account = budget_account_open(NULL)};
    struct probe *probe = probe_of_op(rig, "host", "");
    struct layout layout = {TENSOR_BYTES, 1, {INPUT_SIZE}, INPUT_SIZE};
    memset(job_add_tensor(probe->job, &layout), 0, INPUT_SIZE);
    assert_true(job_set_client(probe->job, &request));
    size_t job_size = request.account->held - INPUT_SIZE;
    assert_in_range(job_size, 1, 3000); /* A stream may hold 64 jobs. */
    assert_int_equal(probe_finish(probe_start(probe)), RPC_OK);
    assert_int_equal(request.account->held, job_size + 1);
    probe_release(probe);
    assert_int_equal(request.account->held, 0);
    budget_account_close(request.account);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(only_as_many_stalled_writes_are_preempted_as_necessary),
        engine_test(a_victim_is_not_preempted_if_it_resumes_ends_or_is_no_longer_needed),
        engine_test(of_two_growing_writes_that_would_wait_for_each_other_one_fails),
        engine_test(a_job_and_its_inline_tensors_are_charged_to_its_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
