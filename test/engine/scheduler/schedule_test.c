#include "test/support/engine_rig.h"
#include "test/support/unit.h"

#include <sched.h>

enum { ON_HOST = 1, ON_BOTH = 3, FOLLOWERS = 20 };

static struct probe *start(struct engine_rig *rig, const char *device, const char *inputs) {
    return probe_start(probe_of_op(rig, device, inputs));
}

static struct probe *start_storing(struct engine_rig *rig, const char *inputs, const char *name) {
    struct probe *probe = probe_of_op(rig, "host", inputs);
    job_store_as(probe->job, text_of(name));
    return probe_start(probe);
}

/* A load has no owner to tell when it ends. */
static void await_on_card(struct engine_rig *rig, const char *name) {
    int64_t deadline_ns = loop_after(rig->loop, TEST_TIMEOUT_S * SECOND);
    for (; rig_object(rig, name)->devices != ON_BOTH; sched_yield())
        assert_true(loop_now(rig->loop) < deadline_ns);
}

static void L5_queued_work_is_skipped_when_its_owner_has_gone(void **state) {
    struct engine_rig *rig = *state;
    struct probe *holder = rig_occupy(rig, "host", "");
    struct probe *gone = start_storing(rig, "", "x"), *next = start(rig, "host", "");
    probe_release(gone);
    assert_int_equal(rig_device(rig, "host:0").queued, 1);
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_int_equal(probe_finish(next), RPC_OK);
    assert_int_equal(gone->ran_as + gone->completions, 0);
    assert_int_equal(rig_object(rig, "x")->status.code, RPC_CANCELLED);
}

static void L5_running_work_outlives_its_owner_and_tells_it_nothing(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 100, 1);
    struct probe *gone = rig_occupy(rig, "host", "a");
    probe_release(gone);
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 100);
    latch_open(&gone->may_return);
    assert_int_equal(probe_finish(start(rig, "host", "")), RPC_OK);
    assert_int_equal(gone->completions, 0);
}

static void L7_no_lock_is_held_while_an_op_or_a_transfer_runs(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 100, 1);
    struct probe *computing = rig_occupy(rig, "card", "");
    rig_set_slots(rig, 2);
    rig->holds_uploads = true;
    struct probe *loading = start(rig, "card", "a");
    assert_true(latch_wait(&rig->upload_started));
    assert_int_equal(rig_device(rig, "card:0").running, 1);
    latch_open(&rig->may_upload);
    assert_int_equal(probe_finish(computing), RPC_OK);
    assert_int_equal(probe_finish(loading), RPC_OK);
}

static void L9_work_on_a_name_follows_the_order_of_submission(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 4);
    rig_put(rig, "x", 1, 10);
    struct probe *writer = start_storing(rig, "x", "x");
    assert_true(latch_wait(&writer->started));
    struct probe *reader = start(rig, "host", "x");
    rig_put(rig, "x", 1, 50);
    struct probe *late = start(rig, "host", "x");
    assert_int_equal(probe_finish(late), RPC_OK);
    assert_int_equal(reader->ran_as, 0);
    assert_int_equal(probe_finish(writer), RPC_OK);
    assert_int_equal(probe_finish(reader), RPC_OK);
    struct probe *last = start(rig, "host", "x"); /* The writer's end did not undo the Put. */
    assert_int_equal(probe_finish(last), RPC_OK);
    assert_int_equal(probe_output(reader), 12);
    assert_int_equal(probe_output(late), 51);
    assert_int_equal(probe_output(last), 51);
}

static void L9_a_failure_passes_to_the_work_that_depends_on_it_and_no_other(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 1, 1);
    struct probe *failing = start_storing(rig, "a", "x");
    assert_true(latch_wait(&failing->started));
    struct probe *child = start_storing(rig, "x", "y"), *grandchild = start(rig, "host", "ay");
    struct probe *sibling = start(rig, "host", "a");
    failing->code = RPC_DATA_LOSS;
    assert_int_equal(probe_finish(failing), RPC_DATA_LOSS);
    assert_int_equal(probe_finish(child), RPC_DATA_LOSS);
    assert_int_equal(probe_finish(grandchild), RPC_DATA_LOSS);
    assert_string_equal(grandchild->status.message, failing->status.message);
    assert_int_equal(child->ran_as + grandchild->ran_as, 0);
    assert_int_equal(probe_finish(sibling), RPC_OK);
}

static void L10_a_failing_op_leaves_its_worker_and_its_slot_to_the_next(void **state) {
    struct engine_rig *rig = *state;
    struct probe *failing = rig_occupy(rig, "card", ""), *next = start(rig, "card", "");
    failing->code = RPC_INTERNAL;
    assert_int_equal(probe_finish(failing), RPC_INTERNAL);
    assert_int_equal(probe_finish(next), RPC_OK);
    assert_int_equal(probe_output(next), 1);
}

static void L11_inputs_are_pinned_all_or_none(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    rig_put(rig, "a", 400, 1);
    rig_put(rig, "b", 100, 1);
    rig_put(rig, "c", 300, 1);
    struct probe *holder = rig_occupy(rig, "host", "a"), *both = start(rig, "host", "bc");
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 400); /* Though b alone would fit. */
    assert_int_equal(rig_object(rig, "b")->pins, 0);
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_true(latch_wait(&both->started));
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 400);
    assert_int_equal(rig_object(rig, "b")->pins, 1);
    assert_int_equal(rig_object(rig, "c")->pins, 1);
}

static void L11_pins_are_released_however_a_job_ends(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 100, 1);
    rig_put(rig, "b", 100, 1);
    struct probe *failing = rig_occupy(rig, "card", "a");
    failing->code = RPC_INTERNAL;
    assert_int_equal(probe_finish(failing), RPC_INTERNAL);
    assert_int_equal(rig_device(rig, "card:0").pinned_bytes, 0);

    rig->holds_uploads = true;
    struct probe *loading = start(rig, "card", "ab");
    assert_true(latch_wait(&rig->upload_started));
    probe_release(loading);
    assert_int_equal(rig_object(rig, "a")->pins, 0);
    assert_int_equal(rig_device(rig, "card:0").pinned_bytes, 100); /* The upload's own. */
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 100);
    latch_open(&rig->may_upload);
    assert_int_equal(probe_finish(start(rig, "card", "")), RPC_OK); /* Follows the upload. */
    assert_int_equal(rig_device(rig, "card:0").pinned_bytes, 0);
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 0);
}

static void L11_a_job_whose_input_was_evicted_keeps_the_head_while_it_reloads(void **state) {
    struct engine_rig *rig = *state;
    struct device_tuning tunings[] = {{"card:0", .memory = 500, .queue_limit = 10}};
    rig_configure(rig, &(struct engine_settings){tunings, .tuning_count = 1});
    rig_put(rig, "a", 300, 1);
    rig_put(rig, "b", 300, 2);
    assert_int_equal(probe_finish(start(rig, "card", "a")), RPC_OK);
    struct probe *holder = rig_occupy(rig, "card", ""), *evictor = start(rig, "card", "b");
    struct probe *victim = start(rig, "card", "a"), *filler = start(rig, "card", "");
    struct probe *second = start(rig, "card", ""), *last = start(rig, "card", "");
    assert_int_equal(rig_object(rig, "a")->devices, ON_BOTH);
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_true(latch_wait(&filler->started)); /* Neither kept the slot while it waited. */
    assert_int_equal(rig_object(rig, "a")->devices, ON_HOST);
    await_on_card(rig, "b");
    rig->holds_uploads = true;
    assert_int_equal(probe_finish(filler), RPC_OK);
    assert_int_equal(probe_finish(evictor), RPC_OK);
    assert_true(latch_wait(&rig->upload_started));
    assert_true(latch_wait(&second->started)); /* It computes during the upload. */
    latch_open(&rig->may_upload);
    await_on_card(rig, "a");
    latch_open(&last->may_return);
    assert_int_equal(probe_finish(second), RPC_OK);
    assert_int_equal(probe_finish(victim), RPC_OK);
    assert_int_equal(victim->ran_as, second->ran_as + 1);
    assert_int_equal(probe_output(victim), 2);
}

static void L12_a_job_over_the_cap_waits_without_blocking_others(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    rig_put(rig, "a", 400, 1);
    rig_put(rig, "b", 301, 1);
    rig_put(rig, "c", 100, 1);
    struct probe *holder = rig_occupy(rig, "host", "a"), *over = start(rig, "host", "b");
    struct device_report host = rig_device(rig, "host:0");
    assert_int_equal(host.pinned_bytes, 400);
    assert_int_equal(host.running, 1);
    assert_int_equal(host.queued, 1);
    assert_int_equal(probe_finish(start(rig, "host", "ac")), RPC_OK);
    assert_int_equal(over->ran_as, 0);
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_int_equal(probe_finish(over), RPC_OK);
}

static void L12_a_job_that_alone_exceeds_the_cap_runs_alone(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    rig_put(rig, "a", 800, 1);
    rig_put(rig, "b", 10, 1);
    struct probe *before = rig_occupy(rig, "host", "b"), *large = start(rig, "host", "a");
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 10);
    assert_int_equal(probe_finish(before), RPC_OK);
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 800);
    struct probe *after = start(rig, "host", "b");
    assert_int_equal(rig_device(rig, "host:0").pinned_bytes, 800);
    assert_int_equal(probe_finish(large), RPC_OK);
    assert_int_equal(probe_finish(after), RPC_OK);
}

static void L12_a_stream_of_small_jobs_cannot_starve_a_large_one(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 4);
    rig_put(rig, "a", 100, 1);
    rig_put(rig, "b", 650, 1);
    struct probe *older = rig_occupy(rig, "host", "a"), *large = start(rig, "host", "b");
    struct probe *passer = rig_occupy(rig, "host", "a");
    assert_int_equal(probe_finish(older), RPC_OK);
    struct probe *held = start(rig, "host", "a");
    assert_int_equal(probe_finish(start(rig, "host", "")), RPC_OK);
    assert_int_equal(rig_device(rig, "host:0").queued, 2);
    assert_int_equal(probe_finish(passer), RPC_OK);
    assert_int_equal(probe_finish(large), RPC_OK);
    assert_int_equal(probe_finish(held), RPC_OK);
    assert_int_equal(held->ran_as, large->ran_as + 1);
}

static struct probe *start_at(struct engine_rig *rig, enum priority priority, const char *inputs) {
    struct probe *probe = probe_of_op(rig, "host", inputs);
    job_set_priority(probe->job, priority);
    return probe_start(probe);
}

static void L12_a_job_over_the_cap_holds_back_lower_priorities_until_it_goes(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 4);
    rig_put(rig, "a", 100, 1);
    rig_put(rig, "b", 650, 1);
    rig_occupy(rig, "host", "a");
    struct probe *large = start(rig, "host", "b"), *low = start_at(rig, PRIORITY_LOW, "a");
    assert_int_equal(probe_finish(start_at(rig, PRIORITY_HIGH, "a")), RPC_OK);
    assert_int_equal(rig_device(rig, "host:0").queued, 2);
    probe_release(large);
    assert_int_equal(probe_finish(low), RPC_OK);
}

static struct probe *start_batched(struct engine_rig *rig, const char *input) {
    struct probe *probe = probe_of_op(rig, "host", input);
    job_set_op(probe->job, &batched_probe_op, (uint64_t)(probe - rig->probes), 1);
    return probe_start(probe);
}

static void queued_jobs_of_one_object_run_as_a_batch_that_outlives_its_first(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 1, 1);
    rig_put(rig, "b", 1, 5);
    struct probe *holder = rig_occupy(rig, "host", ""), *first = start_batched(rig, "a");
    struct probe *other = start_batched(rig, "b"), *followers[FOLLOWERS];
    for (size_t i = 0; i < FOLLOWERS; i++)
        followers[i] = start_batched(rig, "a");
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_true(latch_wait(&first->started));
    assert_int_equal(first->batch_size, 1 + FOLLOWERS);
    assert_int_equal(rig_device(rig, "host:0").queued, 1);
    probe_release(first);
    latch_open(&first->may_return);
    for (size_t i = 0; i < FOLLOWERS; i++) {
        assert_int_equal(probe_finish(followers[i]), RPC_OK);
        assert_int_equal(probe_output(followers[i]), 2);
    }
    assert_int_equal(probe_finish(other), RPC_OK);
    assert_int_equal(probe_output(other), 6);
}

static void a_real_accelerator_takes_work_when_the_host_is_busy(void **state) {
    struct engine_rig *rig = *state;
    struct probe *listing = probe_new(rig);
    listing->job = job_new(rig->engine, rig->loop, JOB_LIST_DEVICES);
    assert_int_equal(probe_finish(probe_start(listing)), RPC_OK);
    assert_string_equal(job_device(rig_occupy(rig, "", "")->job), "host:0");
    assert_string_equal(job_device(rig_occupy(rig, "", "")->job), "card:0");
}

static void a_device_that_fails_its_self_test_is_not_used_until_a_reload(void **state) {
    struct engine_rig *rig = *state;
    rig->miscalculates = true;
    struct probe *refused = start(rig, "card", "");
    assert_int_equal(probe_finish(refused), RPC_FAILED_PRECONDITION);
    assert_text_contains(status_message(&refused->status), "card:0 cannot start: its self-test");
    rig->miscalculates = false;
    assert_int_equal(probe_finish(start(rig, "card", "")), RPC_FAILED_PRECONDITION);
    rig_set_slots(rig, 1);
    assert_int_equal(probe_finish(start(rig, "card", "")), RPC_OK);
}

static void a_write_that_others_leave_no_room_for_times_out(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 600, 1);
    rig_occupy(rig, "host", "a");
    struct object_report deleted;
    assert_int_equal(engine_delete(rig->engine, TEXT("a"), &deleted).code, RPC_OK);
    struct probe *write = probe_new(rig);
    write->job = job_new(rig->engine, rig->loop, JOB_WRITE);
    job_store_as(write->job, TEXT("b"));
    job_set_write_options(write->job,
                          &(struct write_options){.layout = {TENSOR_BYTES, 1, {600}, 600}});
    probe_start(write);
    loop_turn(rig->loop, false);
    assert_int_equal(write->completions, 0);
    loop_advance(rig->loop, 10 * SECOND);
    assert_int_equal(probe_finish(write), RPC_RESOURCE_EXHAUSTED);
}

static void L8_an_engine_may_stop_at_any_point_of_starting(void **state) {
    for (int cycle = 0; cycle < 200; cycle++) {
        void *rig;
        engine_rig_set_up(&rig);
        struct probe *probe = start(rig, cycle % 2 ? "card" : "", "");
        if (cycle % 10 == 0)
            assert_true(latch_wait(&probe->started));
        for (int i = 0; i < cycle % 10; i++)
            sched_yield();
        engine_rig_tear_down(&rig);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(L5_queued_work_is_skipped_when_its_owner_has_gone),
        engine_test(L5_running_work_outlives_its_owner_and_tells_it_nothing),
        engine_test(L7_no_lock_is_held_while_an_op_or_a_transfer_runs),
        cmocka_unit_test(L8_an_engine_may_stop_at_any_point_of_starting),
        engine_test(L9_work_on_a_name_follows_the_order_of_submission),
        engine_test(L9_a_failure_passes_to_the_work_that_depends_on_it_and_no_other),
        engine_test(L10_a_failing_op_leaves_its_worker_and_its_slot_to_the_next),
        engine_test(L11_inputs_are_pinned_all_or_none),
        engine_test(L11_pins_are_released_however_a_job_ends),
        engine_test(L11_a_job_whose_input_was_evicted_keeps_the_head_while_it_reloads),
        engine_test(L12_a_job_over_the_cap_waits_without_blocking_others),
        engine_test(L12_a_job_that_alone_exceeds_the_cap_runs_alone),
        engine_test(L12_a_stream_of_small_jobs_cannot_starve_a_large_one),
        engine_test(L12_a_job_over_the_cap_holds_back_lower_priorities_until_it_goes),
        engine_test(queued_jobs_of_one_object_run_as_a_batch_that_outlives_its_first),
        engine_test(a_real_accelerator_takes_work_when_the_host_is_busy),
        engine_test(a_device_that_fails_its_self_test_is_not_used_until_a_reload),
        engine_test(a_write_that_others_leave_no_room_for_times_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
