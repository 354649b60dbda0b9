#include "engine/scheduler/schedule.h"
#include "test/support/engine_rig.h"
#include "test/support/unit.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>

static struct probe *probe_of(struct engine_rig *rig, const struct op *op, const char *device,
                              const char *inputs) {
    struct probe *probe = probe_of_op(rig, device, inputs);
    job_set_op(probe->job, op, 0, 10);
    return probe;
}

static enum rpc_code run_to_end(struct probe *probe) {
    return probe_finish(probe_start(probe));
}

static void add_byte(struct probe *probe, char value) {
    *(char *)job_add_tensor(probe->job, &(struct layout){TENSOR_BYTES, 1, {1}, 1}) = value;
}

/* Outputs and attributes. `fill` has an output for each letter of `letters`, which holds `length`
 * copies of that letter. */

static struct status plan_fill(struct op_call *call) {
    struct text length = headers_find(&call->attributes, TEXT("length"));
    call->output_count = headers_find(&call->attributes, TEXT("letters")).length;
    if (call->output_count > OP_MAX_OUTPUTS)
        return status_new(RPC_OUT_OF_RANGE, "there are too many letters");
    for (size_t i = 0; i < call->output_count; i++)
        *call->outputs[i].layout =
            (struct layout){TENSOR_BYTES, 1, {(size_t)(length.data[0] - '0')}, 0};
    return (struct status){0};
}

static struct status run_fill(struct op_call *call) {
    struct text letters = headers_find(&call->attributes, TEXT("letters"));
    CHECK(letters.data);
    for (size_t i = 0; i < call->output_count; i++)
        memset(call->outputs[i].buffer, letters.data[i], call->outputs[i].layout->size);
    return letters.data[0] == '!' ? status_new(RPC_DATA_LOSS, "fill failed") : (struct status){0};
}

static const struct op fill_op = {"fill", .attributes = "letters, length", .plan = plan_fill,
                                  .run = run_fill};

static struct probe *fill(struct engine_rig *rig, const char *device, const char *letters,
                          const char *length) {
    struct probe *probe = probe_of(rig, &fill_op, device, "");
    job_add_attribute(probe->job, TEXT("letters"), text_of(letters));
    job_add_attribute(probe->job, TEXT("length"), text_of(length));
    return probe;
}

static void every_output_is_returned_from_any_device(void **state) {
    for (size_t i = 0; i < 2; i++) {
        struct probe *probe = fill(*state, i ? "card" : "host", "abc", "2");
        assert_int_equal(run_to_end(probe), RPC_OK);
        assert_int_equal(job_value_count(probe->job), 3);
        assert_text(job_value(probe->job, 0).bytes, "aa");
        assert_text(job_value(probe->job, 1).bytes, "bb");
        assert_text(job_value(probe->job, 2).bytes, "cc");
    }
}

static void a_job_may_have_the_most_inputs_on_an_accelerator(void **state) {
    struct probe *probe = probe_of_op(*state, "card", "");
    for (size_t i = 0; i < OP_MAX_INPUTS; i++)
        add_byte(probe, 2);
    assert_int_equal(run_to_end(probe), RPC_OK);
    assert_int_equal(probe_output(probe), 2 * OP_MAX_INPUTS + 1);
}

static void named_outputs_are_stored_and_the_rest_are_returned(void **state) {
    struct engine_rig *rig = *state;
    struct probe *probe = fill(rig, "card", "abc", "9");
    job_store_as(probe->job, TEXT("x"));
    job_store_as(probe->job, TEXT("y"));
    job_submit(probe->job);
    struct probe *reader = probe_start(probe_of_op(rig, "host", "y"));
    assert_true(job_is_awaited(probe->job));
    assert_int_equal(run_to_end(probe), RPC_OK);
    assert_null(job_value(probe->job, 1).layout);
    assert_text(job_value(probe->job, 2).bytes, "ccccccccc");
    assert_int_equal(probe_finish(reader), RPC_OK);
    assert_int_equal(probe_output(reader), 'b' + 1);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 18);
}

static void a_failure_reaches_every_named_output(void **state) {
    struct engine_rig *rig = *state;
    struct probe *probe = fill(rig, "host", "!b", "1");
    job_store_as(probe->job, TEXT("x"));
    job_store_as(probe->job, TEXT("y"));
    assert_int_equal(run_to_end(probe), RPC_DATA_LOSS);
    assert_int_equal(rig_object(rig, "x")->status.code, RPC_DATA_LOSS);
    assert_int_equal(rig_object(rig, "y")->status.code, RPC_DATA_LOSS);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 0);
}

static void outputs_are_limited_by_their_total_size_and_need_to_match_the_names(void **state) {
    assert_int_equal(run_to_end(fill(*state, "host", "ab", "5")), RPC_OK);
    assert_int_equal(run_to_end(fill(*state, "host", "ab", "6")), RPC_RESOURCE_EXHAUSTED);
    struct probe *probe = fill(*state, "host", "a", "1");
    job_store_as(probe->job, TEXT("x"));
    job_store_as(probe->job, TEXT("y"));
    assert_int_equal(run_to_end(probe), RPC_INVALID_ARGUMENT);
}

static void a_plan_that_fails_may_leave_any_output_count(void **state) {
    assert_int_equal(run_to_end(fill(*state, "host", "abcdefghi", "1")), RPC_OUT_OF_RANGE);
}

static void an_unknown_attribute_is_refused_with_the_known_ones(void **state) {
    struct probe *probe = fill(*state, "host", "a", "1");
    job_add_attribute(probe->job, TEXT("width"), TEXT("1"));
    assert_int_equal(run_to_end(probe), RPC_INVALID_ARGUMENT);
    assert_text(status_message(&probe->status),
                "fill has no attribute \"width\"; it takes letters, length");
}

/* Batches. `count` outputs the size of its batch, and its last input's first byte. Only calls with
 * the same argument share a batch. */

static struct status plan_two_bytes(struct op_call *call) {
    *call->outputs[0].layout = (struct layout){TENSOR_BYTES, 1, {2}, 0};
    return (struct status){0};
}

static bool has_same_argument(const struct op_call *first, const struct op_call *next) {
    return first->argument == next->argument;
}

static struct status run_count(struct op_call *first) {
    char size = 0;
    for (const struct op_call *call = first; call; call = call->next)
        size++;
    for (struct op_call *call = first; call; call = call->next) {
        char output[] = {size, *(const char *)call->inputs[1].buffer};
        memcpy(call->outputs[0].buffer, output, sizeof output);
    }
    return (struct status){0};
}

static const struct op count_op = {"count",
                                   .min_inputs = 2,
                                   .max_inputs = 2,
                                   .plan = plan_two_bytes,
                                   .can_batch = has_same_argument,
                                   .run = run_count};

static struct probe *start_count(struct engine_rig *rig, const char *device, const char *inputs,
                                 uint64_t argument) {
    struct probe *probe = probe_of_op(rig, device, inputs);
    job_set_op(probe->job, &count_op, argument, 2);
    if (strlen(inputs) == 1)
        add_byte(probe, 7);
    return probe_start(probe);
}

static void a_batch_takes_only_the_calls_that_the_op_and_the_scheduler_allow(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 1, 7);
    struct probe *holder = rig_occupy(rig, "host", "");
    struct probe *probes[] = {start_count(rig, "host", "a", 1),  start_count(rig, "host", "a", 2),
                              start_count(rig, "host", "aa", 1), start_count(rig, "host", "a", 1),
                              start_count(rig, "host", "a", 2),  start_count(rig, "host", "a", 1)};
    static const char batch_sizes[] = {3, 2, 1, 3, 2, 3};
    assert_int_equal(probe_finish(holder), RPC_OK);
    for (size_t i = 0; i < LENGTH(batch_sizes); i++) {
        assert_int_equal(probe_finish(probes[i]), RPC_OK);
        assert_int_equal(probe_output(probes[i]), batch_sizes[i]);
    }
}

static void a_call_joins_no_batch_before_its_inputs_are_on_the_device(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 1, 1);
    struct probe *holder = rig_occupy(rig, "card", ""), *first = start_count(rig, "card", "a", 0);
    struct probe *blocker = probe_start(probe_of_op(rig, "card", ""));
    assert_int_equal(probe_finish(holder), RPC_OK);
    assert_true(latch_wait(&blocker->started)); /* `first` gave up the slot for its uploads. */
    struct probe *last_blocker = probe_start(probe_of_op(rig, "card", ""));
    struct probe *second = start_count(rig, "card", "a", 0);
    assert_int_equal(probe_finish(blocker), RPC_OK);
    assert_int_equal(probe_finish(last_blocker), RPC_OK);
    assert_int_equal(probe_finish(first), RPC_OK);
    assert_int_equal(probe_finish(second), RPC_OK);
    assert_int_equal(job_value(second->job, 0).bytes.data[1], 7);
}

static struct status plan_rows(struct op_call *call) {
    call->batch_size = call->argument;
    call->largest_batch = 5;
    return plan_two_bytes(call);
}

static bool always(const struct op_call *first, const struct op_call *next) {
    return true;
}

/* Fails the calls of two rows, and gives the others a result. */
static struct status run_rows(struct op_call *first) {
    for (struct op_call *call = first; call; call = call->next) {
        if (call->argument == 2)
            call->status = status_new(RPC_OUT_OF_RANGE, "two rows");
        string_printf(&call->result, "%zu rows", call->batch_size);
    }
    return run_count(first);
}

static void a_batch_is_limited_by_its_rows_and_a_call_in_it_fails_alone(void **state) {
    static const struct op rows_op = {
        "rows",         .min_inputs = 2, .max_inputs = 2, .plan = plan_rows, .can_batch = always,
        .run = run_rows};
    static const size_t rows[] = {1, 2, 3, 9, 1};
    static const char batch_sizes[] = {3, 3, 1, 1, 3};
    struct engine_rig *rig = *state;
    rig_put(rig, "a", 1, 7);
    struct probe *holder = rig_occupy(rig, "host", ""), *probes[LENGTH(rows)];
    for (size_t i = 0; i < LENGTH(rows); i++) {
        probes[i] = probe_of_op(rig, "host", "a");
        job_set_op(probes[i]->job, &rows_op, rows[i], 2);
        add_byte(probes[i], 7);
        probe_start(probes[i]);
    }
    assert_int_equal(probe_finish(holder), RPC_OK);
    for (size_t i = 0; i < LENGTH(rows); i++) {
        assert_int_equal(probe_finish(probes[i]), rows[i] == 2 ? RPC_OUT_OF_RANGE : RPC_OK);
        if (rows[i] != 2)
            assert_int_equal(probe_output(probes[i]), batch_sizes[i]);
    }
    assert_text(job_result(probes[3]->job), "9 rows");
}

/* Loadables. A fake model's `tens` is the size of its state, in tens of bytes. A negative number
 * fails the load. `model` outputs that number from its state. */

struct fake_model {
    struct loadable loadable;
    signed char tens;
};

static struct {
    struct engine *engine;
    struct fake_model *by_letter[UCHAR_MAX];
    atomic_size_t measurements, loads, unloads;
    atomic_bool holds_loads;
    struct latch load_started, may_load;
} models;

/* This takes the engine lock, so it would deadlock if its caller held that. */
static void take_lock(void) {
    if (models.engine)
        engine_count_objects(models.engine);
}

static struct status measure_model(struct loadable *loadable, size_t *size) {
    take_lock();
    *size = (size_t)abs(CONTAINER_OF(loadable, struct fake_model, loadable)->tens) * 10;
    models.measurements++;
    return *size ? (struct status){0} : status_new(RPC_OUT_OF_RANGE, "the model is empty");
}

static struct status load_model(struct loadable *loadable, void **state) {
    take_lock();
    latch_open(&models.load_started);
    CHECK(!models.holds_loads || latch_wait(&models.may_load));
    signed char first = CONTAINER_OF(loadable, struct fake_model, loadable)->tens;
    if (first < 0)
        return status_new(RPC_DATA_LOSS, "the model is corrupt");
    CHECK((*state = malloc(1)));
    *(signed char *)*state = first;
    models.loads++;
    return (struct status){0};
}

static void unload_model(void *state) {
    take_lock();
    free(state);
    models.unloads++;
}

static struct status run_model(struct op_call *call) {
    memset(call->outputs[0].host, *(const char *)call->inputs[0].buffer, 2);
    return (struct status){0};
}

static const struct op model_op = {"model", .max_inputs = 1, .uses_host = true,
                                   .plan = plan_two_bytes, .run = run_model};

static void free_model(struct loadable *loadable) {
    free(loadable);
}

static struct fake_model *add_model(struct engine_rig *rig, const char *name, signed char tens) {
    static const struct loadable_ops ops = {measure_model, load_model, unload_model, free_model};
    struct fake_model *model = models.by_letter[(size_t)*name] = malloc(sizeof *model);
    CHECK(model && loadable_init(&model->loadable, &ops, &rig->engine->lock, text_of(name)));
    model->tens = tens;
    return model;
}

static void remove_model(size_t letter) {
    if (models.by_letter[letter])
        loadable_release(&models.by_letter[letter]->loadable);
    models.by_letter[letter] = NULL;
}

static int set_up_models(void **state) {
    engine_rig_set_up(state);
    models.engine = ((struct engine_rig *)*state)->engine;
    models.measurements = models.loads = models.unloads = 0;
    models.holds_loads = false;
    latch_init(&models.load_started);
    latch_init(&models.may_load);
    return 0;
}

static int tear_down_models(void **state) {
    engine_stop(models.engine);
    models.engine = NULL;
    for (size_t letter = 0; letter < UCHAR_MAX; letter++)
        remove_model(letter);
    engine_rig_tear_down(state);
    latch_fini(&models.load_started);
    latch_fini(&models.may_load);
    return models.loads == models.unloads ? 0 : -1;
}

/* No job reports a measurement or an unload, so this polls. */
static void await_count(struct engine_rig *rig, const atomic_size_t *counter, size_t count) {
    int64_t deadline_ns = loop_after(rig->loop, TEST_TIMEOUT_S * SECOND);
    for (; *counter < count; sched_yield())
        assert_true(clock_now() < deadline_ns);
    assert_int_equal(*counter, count);
}

static struct probe *start_model(struct engine_rig *rig, const char *device, const char *name) {
    struct probe *probe = probe_of(rig, &model_op, device, "");
    job_add_loadable(probe->job, &models.by_letter[(size_t)*name]->loadable);
    return probe_start(probe);
}

static void expect_output(struct probe *probe, char output) {
    assert_int_equal(probe_finish(probe), RPC_OK);
    assert_int_equal(probe_output(probe), output);
    probe_release(probe);
}

static void state_is_loaded_once_on_each_device_and_unloaded_by_the_last_release(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "m", 30);
    struct probe *probes[] = {start_model(rig, "host", "m"), start_model(rig, "card", "m"),
                              start_model(rig, "host", "m"), start_model(rig, "card", "m")};
    for (size_t i = 0; i < 4; i++)
        expect_output(probes[i], 30);
    expect_output(start_model(rig, "host", "m"), 30);
    assert_int_equal(models.loads, 2);
    assert_int_equal(models.unloads, 0);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 300);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 300);
    assert_int_equal(rig_device(rig, "card:0").pinned_bytes, 0);
    remove_model('m');
    await_count(rig, &models.unloads, 2);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 0);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 0);
}

static void the_least_recently_used_state_is_evicted_and_loaded_again(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "a", 40);
    add_model(rig, "b", 41);
    add_model(rig, "c", 42);
    expect_output(start_model(rig, "host", "a"), 40);
    expect_output(start_model(rig, "host", "b"), 41);
    expect_output(start_model(rig, "host", "a"), 40);
    expect_output(start_model(rig, "host", "c"), 42);
    await_count(rig, &models.unloads, 1);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 400 + 420);
    expect_output(start_model(rig, "host", "b"), 41);
    assert_int_equal(models.loads, 4);
    assert_int_equal(models.measurements, 3);
}

static void state_is_evicted_to_make_room_for_a_tensor(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "m", 40);
    rig_put(rig, "x", 650, 1);
    expect_output(start_model(rig, "card", "m"), 40);
    expect_output(probe_start(probe_of_op(rig, "card", "x")), 2);
    await_count(rig, &models.unloads, 1);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 650);
}

static void state_is_not_loaded_until_it_has_room(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    add_model(rig, "m", 60);
    rig_put(rig, "x", 600, 1);
    struct probe *holder = rig_occupy(rig, "card", "x");
    struct probe *first = start_model(rig, "card", "m"), *second = start_model(rig, "card", "m");
    await_count(rig, &models.measurements, 1);
    assert_int_equal(models.loads, 0);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 601); /* With the output. */
    assert_int_equal(rig_device(rig, "card:0").queued, 2);
    assert_int_equal(probe_finish(holder), RPC_OK);
    probe_release(holder);
    expect_output(first, 60);
    expect_output(second, 60);
    assert_int_equal(models.loads, 1);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 600);
}

static void state_that_can_never_fit_fails_its_job(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "m", 101);
    struct probe *probe = start_model(rig, "host", "m");
    assert_int_equal(probe_finish(probe), RPC_RESOURCE_EXHAUSTED);
    assert_text_contains(status_message(&probe->status), "host:0 has no room for 1010 bytes");
    assert_int_equal(models.loads, 0);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 0);
}

static void a_failed_load_fails_only_the_jobs_that_need_it(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "b", -1);
    add_model(rig, "g", 5);
    models.holds_loads = true;
    struct probe *first = start_model(rig, "host", "b");
    assert_true(latch_wait(&models.load_started));
    struct probe *second = start_model(rig, "host", "b"), *good = start_model(rig, "host", "g");
    expect_output(probe_start(probe_of_op(rig, "host", "")), 1); /* The load holds no slot. */
    latch_open(&models.may_load);
    assert_int_equal(probe_finish(first), RPC_DATA_LOSS);
    assert_int_equal(probe_finish(second), RPC_DATA_LOSS);
    expect_output(good, 5);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 50);
}

static void a_load_outlives_its_job_and_its_owner(void **state) {
    struct engine_rig *rig = *state;
    add_model(rig, "m", 30);
    models.holds_loads = true;
    struct probe *probe = start_model(rig, "card", "m");
    assert_true(latch_wait(&models.load_started));
    probe_release(probe);
    remove_model('m');
    latch_open(&models.may_load);
    await_count(rig, &models.unloads, 1);
    assert_int_equal(rig_device(rig, "card:0").used_bytes, 0);
}

static void a_failed_measurement_is_tried_again_by_the_next_job(void **state) {
    struct engine_rig *rig = *state;
    struct fake_model *model = add_model(rig, "m", 0);
    assert_int_equal(probe_finish(start_model(rig, "host", "m")), RPC_OUT_OF_RANGE);
    model->tens = 30;
    expect_output(start_model(rig, "host", "m"), 30);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 300);
}

static void an_eviction_waits_for_the_job_that_uses_the_state(void **state) {
    struct engine_rig *rig = *state;
    struct fake_model *model = add_model(rig, "m", 30);
    models.holds_loads = true;
    struct probe *probe = start_model(rig, "host", "m");
    assert_true(latch_wait(&models.load_started));
    loadable_evict(&model->loadable);
    latch_open(&models.may_load);
    expect_output(probe, 30);
    await_count(rig, &models.unloads, 1);
    assert_int_equal(rig_device(rig, "host:0").used_bytes, 0);
}

#define model_test(test) cmocka_unit_test_setup_teardown(test, set_up_models, tear_down_models)

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(every_output_is_returned_from_any_device),
        engine_test(a_job_may_have_the_most_inputs_on_an_accelerator),
        engine_test(named_outputs_are_stored_and_the_rest_are_returned),
        engine_test(a_failure_reaches_every_named_output),
        engine_test(outputs_are_limited_by_their_total_size_and_need_to_match_the_names),
        engine_test(a_plan_that_fails_may_leave_any_output_count),
        engine_test(an_unknown_attribute_is_refused_with_the_known_ones),
        engine_test(a_batch_takes_only_the_calls_that_the_op_and_the_scheduler_allow),
        engine_test(a_call_joins_no_batch_before_its_inputs_are_on_the_device),
        engine_test(a_batch_is_limited_by_its_rows_and_a_call_in_it_fails_alone),
        model_test(state_is_loaded_once_on_each_device_and_unloaded_by_the_last_release),
        model_test(the_least_recently_used_state_is_evicted_and_loaded_again),
        model_test(state_is_evicted_to_make_room_for_a_tensor),
        model_test(state_is_not_loaded_until_it_has_room),
        model_test(state_that_can_never_fit_fails_its_job),
        model_test(a_failed_load_fails_only_the_jobs_that_need_it),
        model_test(a_load_outlives_its_job_and_its_owner),
        model_test(a_failed_measurement_is_tried_again_by_the_next_job),
        model_test(an_eviction_waits_for_the_job_that_uses_the_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
