/* An engine on fake devices, and an op that waits for the test. "host:0" is the host, and
 * "card:0" an accelerator whose uploads can be paused. Only the test's thread may use these. */
#pragma once

#include "engine/engine.h"
#include "engine/scheduler/job.h"
#include "test/support/latch.h"

enum { RIG_MAX_PROBES = 64, RIG_MEMORY = 1000 };

/* A job and its result. */
struct probe {
    struct job *job; /* NULL once released. */
    struct job_owner owner;
    size_t completions;
    struct status status;

    /* The probe op opens `started`, waits for `may_return`, then fails with `code` or outputs the
     * sum of its inputs' first bytes, plus one. */
    struct latch started, may_return;
    enum rpc_code code;
    _Atomic size_t ran_as; /* 1 for the first op to run, and so on. Zero if it has not run. */
    size_t batch_size;
    struct engine_rig *rig;
};

struct engine_rig {
    struct loop *loop;
    struct engine *engine;
    struct probe probes[RIG_MAX_PROBES];
    size_t probe_count;
    _Atomic size_t run_count;

    _Atomic bool holds_uploads, miscalculates;
    struct latch upload_started, may_upload;
};

int engine_rig_set_up(void **state);
/* Requires that no slot, pin or byte is left. */
int engine_rig_tear_down(void **state);

#define engine_test(test) \
    cmocka_unit_test_setup_teardown(test, engine_rig_set_up, engine_rig_tear_down)

extern const struct op probe_op, batched_probe_op;

/* Each device has one slot and RIG_MEMORY bytes until this is called. */
void rig_set_slots(struct engine_rig *rig, size_t slots);
/* Stores `size` bytes of `value`. */
void rig_put(struct engine_rig *rig, const char *name, size_t size, char value);
struct device_report rig_device(struct engine_rig *rig, const char *name);
/* The report is valid until the next call. */
const struct object_report *rig_object(struct engine_rig *rig, const char *name);

void rig_configure(struct engine_rig *rig, const struct engine_settings *settings);

/* Returns a probe with no job. */
struct probe *probe_new(struct engine_rig *rig);
/* Returns a probe whose job is not yet submitted. Each letter of `inputs` names an object. */
struct probe *probe_of_op(struct engine_rig *rig, const char *device, const char *inputs);
struct probe *probe_start(struct probe *probe);
void probe_release(struct probe *probe);

/* Turns the loop until the count is reached. */
void rig_await(struct engine_rig *rig, const size_t *count, size_t wanted);
/* Lets the op return, and awaits on_done. */
enum rpc_code probe_finish(struct probe *probe);
/* Starts an op, and returns when it is running. */
struct probe *rig_occupy(struct engine_rig *rig, const char *device, const char *inputs);

static inline char probe_output(const struct probe *probe) {
    return job_value(probe->job, 0).bytes.data[0];
}
