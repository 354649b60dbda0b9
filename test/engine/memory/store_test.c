#include "test/support/engine_rig.h"
#include "test/support/unit.h"

#include <stdio.h>
#include <stdlib.h>

static struct probe *start_storing(struct engine_rig *rig, const char *name) {
    struct probe *probe = probe_of_op(rig, "host", "");
    job_store_as(probe->job, text_of(name));
    return probe_start(probe);
}

static struct probe *start_reading(struct engine_rig *rig, const char *name) {
    return probe_start(probe_of_op(rig, "host", name));
}

static void L9_work_submitted_after_a_cancel_gets_the_value_though_the_op_runs_on(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    rig_put(rig, "v", 1, 10);
    struct probe *writer = start_storing(rig, "v");
    assert_true(latch_wait(&writer->started));
    struct probe *early = start_reading(rig, "v");
    probe_release(writer);
    struct probe *late = start_reading(rig, "v");
    assert_int_equal(probe_finish(late), RPC_OK);
    assert_int_equal(probe_output(late), 11);
    latch_open(&writer->may_return);
    assert_int_equal(probe_finish(early), RPC_CANCELLED);
}

static void L9_a_name_has_the_newest_version_that_succeeded_in_any_order(void **state) {
    struct engine_rig *rig = *state;
    rig_set_slots(rig, 2);
    for (size_t first = 0; first < 2; first++) {
        for (size_t failing = 0; failing < 2; failing++) {
            rig_put(rig, "v", 5, 10);
            struct probe *writers[] = {start_storing(rig, "v"), start_storing(rig, "v")};
            writers[failing]->code = RPC_INTERNAL;
            probe_finish(writers[first]);
            probe_finish(writers[1 - first]);
            const struct object_report *object = rig_object(rig, "v");
            assert_int_equal(object->status.code, RPC_OK);
            assert_int_equal(object->layout.size, 1);
            probe_release(writers[0]);
            probe_release(writers[1]);
            assert_int_equal(rig_device(rig, "host:0").used_bytes, 1);
        }
    }
}

static void failed_names_are_evicted_when_the_store_is_full(void **state) {
    struct engine_rig *rig = *state;
    for (int i = 0; i < ENGINE_MAX_OBJECTS; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        struct job *job = job_new(rig->engine, rig->loop, JOB_OP);
        job_store_as(job, text_of(name));
        job_submit(job);
        job_release(job, &(struct status){.code = RPC_CANCELLED});
        loop_run_deferred(rig->loop);
    }
    rig_put(rig, "v", 1, 1);
    assert_int_equal(engine_count_objects(rig->engine), ENGINE_MAX_OBJECTS);
    assert_int_equal(rig_object(rig, "1")->status.code, RPC_CANCELLED);
}

static void settings_that_cannot_all_be_applied_change_nothing(void **state) {
    struct engine_rig *rig = *state;
    rig_put(rig, "v", 5, 1);
    struct npy *valid = calloc(1, sizeof *valid + 1), *closed = calloc(1, sizeof *closed + 1);
    CHECK(valid && closed);
    valid->fd = fileno(stderr);
    closed->fd = -1;
    struct object_file files[] = {{"v", valid, 0}, {"w", valid, 0}, {"x", closed, 0}};
    struct device_tuning tuning = {"host:0", .slots = 7};
    struct engine_update *update = NULL;
    struct status status = engine_prepare(
        rig->engine, &(struct engine_settings){&tuning, 1, files, .file_count = LENGTH(files)},
        &update);
    assert_int_not_equal(status.code, RPC_OK);
    status_fini(&status);
    assert_int_equal(engine_prepare(rig->engine,
                                    &(struct engine_settings){&tuning, 1, files, .file_count = 2},
                                    &update)
                         .code,
                     RPC_OK);
    engine_discard(update);
    assert_int_equal(rig_device(rig, "host:0").slots, 1);
    assert_int_equal(engine_count_objects(rig->engine), 1);
    assert_int_equal(rig_object(rig, "v")->layout.size, 5);
    free(valid);
    free(closed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(L9_work_submitted_after_a_cancel_gets_the_value_though_the_op_runs_on),
        engine_test(L9_a_name_has_the_newest_version_that_succeeded_in_any_order),
        engine_test(failed_names_are_evicted_when_the_store_is_full),
        engine_test(settings_that_cannot_all_be_applied_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
