#include "engine/scheduler/schedule.h"
#include "test/support/engine_rig.h"
#include "test/support/unit.h"

/* A loadable whose loads wait for the test. */
struct fake {
    struct loadable loadable;
    struct latch started, may_return;
    _Atomic size_t measures, loads;
    char state;
};

static struct status measure(struct loadable *loadable, size_t *size) {
    CONTAINER_OF(loadable, struct fake, loadable)->measures++;
    *size = 1;
    return (struct status){0};
}

static struct status load(struct loadable *loadable, void **state) {
    struct fake *fake = CONTAINER_OF(loadable, struct fake, loadable);
    fake->loads++;
    *state = &fake->state;
    latch_open(&fake->started);
    return (struct status){.code = latch_wait(&fake->may_return) ? RPC_OK : RPC_ABORTED};
}

static void unload(void *state) {}

static void fake_free(struct loadable *loadable) {
    latch_fini(&CONTAINER_OF(loadable, struct fake, loadable)->started);
    latch_fini(&CONTAINER_OF(loadable, struct fake, loadable)->may_return);
}

static void fake_init(struct fake *fake, struct engine_rig *rig) {
    static const struct loadable_ops ops = {measure, load, unload, fake_free};
    latch_init(&fake->started);
    latch_init(&fake->may_return);
    assert_true(loadable_init(&fake->loadable, &ops, &rig->engine->lock, TEXT("fake")));
}

static struct probe *start_using(struct fake *fake, struct engine_rig *rig) {
    struct probe *probe = probe_of_op(rig, "host", "");
    job_add_loadable(probe->job, &fake->loadable);
    return probe_start(probe);
}

static void L5_a_queued_load_is_skipped_once_its_jobs_have_gone(void **state) {
    struct engine_rig *rig = *state;
    static struct fake slow, fresh, evicted, shared;
    struct fake *const all[] = {&slow, &fresh, &evicted, &shared, NULL};
    for (size_t i = 0; all[i]; i++) {
        fake_init(all[i], rig);
        if (all[i] != &slow)
            latch_open(&all[i]->may_return);
    }
    assert_int_equal(probe_finish(start_using(&evicted, rig)), RPC_OK);
    loadable_evict(&evicted.loadable);

    struct probe *blocker = start_using(&slow, rig);
    assert_true(latch_wait(&slow.started));
    probe_release(start_using(&fresh, rig));
    probe_release(start_using(&evicted, rig));
    probe_release(start_using(&shared, rig));
    struct probe *latecomer = start_using(&shared, rig);
    latch_open(&slow.may_return);
    assert_int_equal(probe_finish(blocker), RPC_OK);
    assert_int_equal(probe_finish(latecomer), RPC_OK);
    assert_int_equal(fresh.measures, 0);
    assert_int_equal(evicted.loads, 1);

    assert_int_equal(probe_finish(start_using(&fresh, rig)), RPC_OK);
    assert_int_equal(probe_finish(start_using(&evicted, rig)), RPC_OK);
    for (size_t i = 0; all[i]; i++)
        loadable_release(&all[i]->loadable);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        engine_test(L5_a_queued_load_is_skipped_once_its_jobs_have_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
