#include "test/support/engine_rig.h"

#include "test/support/unit.h"

#include <stdlib.h>

static struct engine_rig *current; /* Discovery takes no argument. */

/* The devices. */

static struct status discover(size_t cpus, struct device_info *found, size_t *count) {
    found[0] = (struct device_info){.slots = 1, .memory = RIG_MEMORY, .context = current};
    *count = 1;
    return (struct status){0};
}

static struct status start(void *context) {
    return (struct status){0};
}

static void close_device(void *context) {}

static struct status upload(void *context, void *buffer, const void *from, size_t size) {
    struct engine_rig *rig = context;
    if (rig->holds_uploads) {
        latch_open(&rig->upload_started);
        if (!latch_wait(&rig->may_upload))
            return status_new(RPC_ABORTED, "the upload was never let through");
    }
    return cpu_driver.upload(NULL, buffer, from, size);
}

static struct status multiply(void *context, const struct product *p) {
    const float *a = p->a.buffer, *b = p->b.buffer;
    float *c = p->c.buffer;
    for (size_t at = 0; at < p->m * p->n; at++) {
        size_t row = at / p->n, column = at % p->n;
        c[at] = ((struct engine_rig *)context)->miscalculates;
        for (size_t i = 0; i < p->k; i++)
            c[at] +=
                a[row * p->k + i] * b[p->is_b_transposed ? column * p->k + i : i * p->n + column];
    }
    return (struct status){0};
}

/* The op. */

static struct probe *probe_of_call(const struct op_call *call) {
    return &current->probes[call->argument];
}

static struct status plan(struct op_call *call) {
    *call->outputs[0].layout = (struct layout){TENSOR_BYTES, .rank = 1, .shape = {1}};
    call->cost = SIZE_MAX;
    return (struct status){0};
}

static struct status run(struct op_call *first) {
    struct probe *probe = probe_of_call(first);
    for (struct op_call *call = first; call; call = call->next) {
        probe_of_call(call)->ran_as = ++probe->rig->run_count;
        probe->batch_size++;
    }
    latch_open(&probe->started);
    if (!latch_wait(&probe->may_return))
        return status_new(RPC_ABORTED, "the op was never let return");
    for (struct op_call *call = first; call; call = call->next) {
        char *output = call->outputs[0].buffer;
        *output = 1;
        for (size_t i = 0; i < call->input_count; i++)
            *output = (char)(*output + *(const char *)call->inputs[i].buffer);
    }
    return probe->code ? status_new(probe->code, "probe %d failed", (int)first->argument)
                       : (struct status){0};
}

static bool can_batch(const struct op_call *first, const struct op_call *next) {
    return true;
}

const struct op probe_op = {"probe", .max_inputs = OP_MAX_INPUTS, .plan = plan, .run = run};
const struct op batched_probe_op = {
    "probe", .max_inputs = 1, .lingers = true, .can_batch = can_batch, .plan = plan, .run = run};

/* The rig. */

int engine_rig_set_up(void **state) {
    static struct driver host, card;
    static const struct driver *const drivers[] = {&host, &card, NULL};
    host = cpu_driver;
    host.kind = "host";
    host.discover = discover;
    host.start = start;
    host.enter = NULL;
    host.close = close_device;
    host.multiply = multiply;
    card = host;
    card.kind = "card";
    card.is_host = false;
    card.upload = upload;

    struct engine_rig *rig = *state = current = calloc(1, sizeof *rig);
    CHECK(rig && (rig->loop = loop_new()) && (rig->engine = engine_new(drivers, 2)));
    latch_init(&rig->upload_started);
    latch_init(&rig->may_upload);
    return 0;
}

int engine_rig_tear_down(void **state) {
    struct engine_rig *rig = *state;
    latch_open(&rig->may_upload);
    for (size_t i = 0; i < rig->probe_count; i++) {
        probe_release(&rig->probes[i]);
        latch_open(&rig->probes[i].may_return);
    }
    engine_stop(rig->engine);
    loop_turn(rig->loop, false);
    engine_free(rig->engine);
    loop_free(rig->loop);
    for (size_t i = 0; i < rig->probe_count; i++) {
        status_fini(&rig->probes[i].status);
        latch_fini(&rig->probes[i].started);
        latch_fini(&rig->probes[i].may_return);
    }
    latch_fini(&rig->upload_started);
    latch_fini(&rig->may_upload);
    free(rig);
    return 0;
}

void rig_configure(struct engine_rig *rig, const struct engine_settings *settings) {
    struct engine_update *update;
    assert_int_equal(engine_prepare(rig->engine, settings, &update).code, RPC_OK);
    engine_commit(update);
}

void rig_set_slots(struct engine_rig *rig, size_t slots) {
    struct device_tuning tunings[] = {{"host:0", slots, .queue_limit = RIG_MAX_PROBES},
                                      {"card:0", slots, .queue_limit = RIG_MAX_PROBES}};
    rig_configure(rig, &(struct engine_settings){tunings, .tuning_count = LENGTH(tunings)});
}

void rig_put(struct engine_rig *rig, const char *name, size_t size, char value) {
    struct probe *probe = probe_new(rig);
    probe->job = job_new(rig->engine, rig->loop, JOB_WRITE);
    job_store_as(probe->job, text_of(name));
    job_set_write_options(probe->job,
                          &(struct write_options){.layout = {TENSOR_BYTES, 1, {size}, size}});
    assert_int_equal(probe_finish(probe_start(probe)), RPC_OK);
    void *to;
    assert_int_equal(job_write(probe->job, size, &to).code, RPC_OK);
    memset(to, value, size);
    assert_int_equal(job_commit(probe->job).code, RPC_OK);
    probe_release(probe);
}

struct device_report rig_device(struct engine_rig *rig, const char *name) {
    struct device_report devices[ENGINE_MAX_DEVICES];
    for (size_t i = engine_list_devices(rig->engine, devices); i-- > 0;)
        if (strcmp(devices[i].name, name) == 0)
            return devices[i];
    fail_msg("there is no device %s", name);
    return (struct device_report){0};
}

const struct object_report *rig_object(struct engine_rig *rig, const char *name) {
    static struct object_report found;
    status_fini(&found.status);
    found = (struct object_report){0};
    size_t count;
    struct object_report *objects = engine_list_objects(rig->engine, &count);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(objects[i].name, name) == 0)
            found = objects[i];
        else
            status_fini(&objects[i].status);
    }
    free(objects);
    assert_string_equal(found.name, name);
    return &found;
}

static void on_timeout(struct timer *timer) {}

void rig_await(struct engine_rig *rig, const size_t *count, size_t wanted) {
    struct timer timeout = {.on_due = on_timeout};
    timer_start(&timeout, rig->loop, loop_after(rig->loop, TEST_TIMEOUT_S * SECOND));
    while (*count < wanted && timer_is_running(&timeout))
        loop_turn(rig->loop, true);
    timer_stop(&timeout);
    assert_int_equal(*count, wanted);
}

struct probe *rig_occupy(struct engine_rig *rig, const char *device, const char *inputs) {
    struct probe *probe = probe_start(probe_of_op(rig, device, inputs));
    assert_true(latch_wait(&probe->started));
    return probe;
}

/* Probes. */

static void on_done(struct job_owner *owner, struct status *status) {
    struct probe *probe = CONTAINER_OF(owner, struct probe, owner);
    probe->completions++;
    probe->status = status_take(status);
}

struct probe *probe_new(struct engine_rig *rig) {
    CHECK(rig->probe_count < RIG_MAX_PROBES);
    struct probe *probe = &rig->probes[rig->probe_count++];
    probe->rig = rig;
    probe->owner.on_done = on_done;
    latch_init(&probe->started);
    latch_init(&probe->may_return);
    return probe;
}

struct probe *probe_of_op(struct engine_rig *rig, const char *device, const char *inputs) {
    struct probe *probe = probe_new(rig);
    probe->job = job_new(rig->engine, rig->loop, JOB_OP);
    job_set_op(probe->job, &probe_op, (uint64_t)(probe - rig->probes), 1);
    job_set_device(probe->job, text_of(device));
    for (; *inputs; inputs++)
        job_add_object(probe->job, (struct text){inputs, 1});
    return probe;
}

struct probe *probe_start(struct probe *probe) {
    job_start(probe->job, &probe->owner);
    return probe;
}

void probe_release(struct probe *probe) {
    job_release(probe->job, &(struct status){.code = RPC_CANCELLED});
    probe->job = NULL;
}

enum rpc_code probe_finish(struct probe *probe) {
    latch_open(&probe->may_return);
    rig_await(probe->rig, &probe->completions, 1);
    return probe->status.code;
}
