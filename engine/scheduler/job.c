/* The functions that a job's owner calls, and the tasks that run on the owner's loop. */
#include "engine/devices/failure.h"
#include "engine/scheduler/schedule.h"
#include "rpc/call/usage.h"
#include "rpc/trace/conventions.h"

#include <stdlib.h>

/* A write has a timeout, because the jobs that block it may wait for it through another gateway. */
enum { WRITE_TIMEOUT_S = 10, LARGEST_ATTRIBUTES = 16 << 10 };

static void free_if_finished(struct job *job) {
    if (!job->is_released || !job->own.has_reported || job->has_preemption)
        return;
    sem_destroy(&job->call.cancellation);
    headers_fini(&job->call.attributes);
    status_fini(&job->status);
    status_fini(&job->call.status);
    engine_lock_free_block(&job->engine->lock, job->call.result.data, job->call.result.length);
    budget_give(NULL, job->unattributed);
    budget_give(job->own.account, job->own.charge);
    free(job->pin_set.pins);
    free(job);
}

/* By the time of its report, an op has freed its inputs and holds only its inline outputs. */
static void charge_for_output(struct job *job) {
    size_t output_size = job->status.code == RPC_OK ? job_inline_size(job) : 0;
    size_t charge = sizeof *job + job->attributes_size + output_size + job->call.result.length;
    budget_give(NULL, job->unattributed);
    job->unattributed = 0;
    if (charge > job->own.charge)
        budget_charge(job->own.account, charge - job->own.charge);
    else
        budget_give(job->own.account, job->own.charge - charge);
    job->own.charge = charge;
}

/* Call this only once the job has stopped waiting. */
static void note_wait(struct job *job) {
    if (!job->own.stats)
        return;
    request_stats_add_wait(job->own.stats, job->placed_ns, job->waited_until_ns);
    trace_wait(job->own.stats->span, job->placed_ns, job->waited_until_ns, "local");
    job->own.stats = NULL;
}

/* A job is freed by whichever comes last: its report, its release or a posted preemption. */
static void on_report(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, report);
    job->own.has_reported = true;
    timer_stop(&job->own.timeout);
    if (job->is_released) {
        free_if_finished(job);
        return;
    }
    if (job->kind == JOB_OP)
        charge_for_output(job);
    note_wait(job);
    struct status status = status_take(&job->status);
    job->own.owner->on_done(job->own.owner, &status);
    status_fini(&status);
}

static void on_preemption(struct task *task) {
    struct job *job = CONTAINER_OF(task, struct job, preemption);
    engine_lock(&job->engine->lock);
    job->has_preemption = false;
    bool is_victim = job_confirm_victim(job);
    engine_unlock(&job->engine->lock, job->loop);
    if (is_victim)
        job->own.holder->on_preempt(job->own.holder);
    else
        free_if_finished(job);
}

static void on_timeout(struct timer *timer) {
    struct job *job = CONTAINER_OF(timer, struct job, own.timeout);
    engine_lock(&job->engine->lock);
    if (job->link.list == &job->engine->starved[job->waiter.priority])
        job_end(job, status_new(RPC_RESOURCE_EXHAUSTED,
                                "other work has left no room for %zu bytes for %d s "
                                "(devices.cpu:N.memory)",
                                size_max(job->outputs[0]->layout.size, job->wanted_size),
                                WRITE_TIMEOUT_S));
    else
        timer_start_in(timer, job->loop, WRITE_TIMEOUT_S * SECOND);
    engine_unlock(&job->engine->lock, job->loop);
}

struct job *job_new(struct engine *engine, struct loop *loop, enum job_kind kind) {
    struct job *job = malloc(sizeof *job);
    /* The job is charged, because a request of a few bytes makes a job of thousands. */
    if (!job || !budget_take(NULL, sizeof *job)) {
        free(job);
        return NULL;
    }
    memset(job, 0, offsetof(struct job, call.inputs)); /* Planning sets the operands. */
    job->engine = engine;
    job->loop = loop;
    job->kind = kind;
    job->waiter.priority = PRIORITY_NORMAL;
    job->own.timeout.on_due = on_timeout;
    job->report.run = on_report;
    job->preemption.run = on_preemption;
    job->unattributed = sizeof *job;
    sem_init(&job->call.cancellation, false, 0);
    return job;
}

void job_release(struct job *job, const struct status *why) {
    if (!job)
        return;
    CHECK(why->code != RPC_OK);
    timer_stop(&job->own.timeout);
    engine_lock(&job->engine->lock);
    job->is_released = true;
    job_clear_stall(job);
    if (job->state == JOB_ENDED) {
        job_drop_outputs(job);
    } else {
        status_fini(&job->status);
        job->status = status_copy(why);
        job->call.is_cancelled = true;
        if (job->state == JOB_RUNNING) {
            for (size_t i = 0; i < job->output_count; i++)
                store_withdraw(job->outputs[i]); /* Later work must not wait for them. */
            sem_post(&job->call.cancellation);
            if (job->op->interrupt)
                job->op->interrupt(&job->call);
        } else {
            job_end(job, (struct status){0});
        }
    }
    note_wait(job);
    engine_unlock(&job->engine->lock, job->loop);
    free_if_finished(job);
}

/* Describing. */

void job_refuse(struct job *job, struct status status) {
    if (job->status.code == RPC_OK)
        job->status = status;
    else
        status_fini(&status);
}

bool job_is_refused(const struct job *job) {
    return job->status.code != RPC_OK;
}

void job_set_op(struct job *job, const struct op *op, uint64_t argument, size_t largest_output) {
    job->op = op;
    job->call.argument = argument;
    job->largest_output = largest_output;
}

void job_add_attribute(struct job *job, struct text name, struct text value) {
    struct headers *attributes = &job->call.attributes;
    headers_remove(attributes, name);
    job->attributes_size += name.length + value.length;
    if (job->attributes_size > LARGEST_ATTRIBUTES)
        job_refuse(job, status_new(RPC_INVALID_ARGUMENT, "the attributes exceed %d bytes",
                                   LARGEST_ATTRIBUTES));
    else
        headers_add(attributes, name, value);
    job->attributes_size = size_min(job->attributes_size, LARGEST_ATTRIBUTES) + HEADER_OVERHEAD;
    if (attributes->is_broken)
        job_refuse(job, status_no_memory());
}

void job_set_device(struct job *job, struct text name) {
    name = text_clip(text_trim(name), sizeof job->device_name - 1);
    *(char *)mempcpy(job->device_name, name.data ? name.data : "", name.length) = '\0';
}

void job_set_priority(struct job *job, enum priority priority) {
    job->waiter.priority = priority;
}

bool job_set_client(struct job *job, const struct request *request) {
    size_t charge = job->unattributed + job->attributes_size;
    job->own.stats = job->kind == JOB_OP ? request->stats : NULL;
    job->waiter.client = queue_client_of(request);
    budget_give(NULL, job->unattributed);
    job->unattributed = 0;
    if (!budget_take(request->account, charge))
        return false;
    job->own.account = request->account;
    job->own.charge = charge;
    return true;
}

static bool may_add_input(struct job *job) {
    if (job->call.input_count == OP_MAX_INPUTS)
        job_refuse(
            job, status_new(RPC_INVALID_ARGUMENT, "an op takes at most %d inputs", OP_MAX_INPUTS));
    return job->status.code == RPC_OK;
}

void job_add_object(struct job *job, struct text name) {
    if (may_add_input(job))
        job->names[job->call.input_count++] = name;
}

void job_add_loadable(struct job *job, struct loadable *loadable) {
    if (!may_add_input(job))
        return;
    loadable_retain(loadable);
    job->inputs[job->call.input_count++] = loadable->object;
}

void job_set_payload(struct job *job, void *payload) {
    job->call.payload = payload;
}

void *job_add_tensor(struct job *job, const struct layout *layout) {
    if (!may_add_input(job))
        return NULL;
    bool has_room = budget_take(NULL, layout->size);
    job->unattributed += has_room ? layout->size : 0;
    struct object *input = has_room ? object_new(&job->engine->lock, TEXT("")) : NULL;
    if (input) {
        job->inputs[job->call.input_count++] = input;
        input->state = OBJECT_READY;
        input->layout = *layout;
        input->home = replica_new(input, NULL, layout->size);
    }
    if (!input || !input->home) {
        job_refuse(job, status_no_memory());
        return NULL;
    }
    input->home->state = REPLICA_READY;
    job_refuse(job, replica_allocate(input->home));
    return input->home->buffer;
}

void job_store_as(struct job *job, struct text name) {
    CHECK(job->output_count < (job->kind == JOB_OP ? OP_MAX_OUTPUTS : 1));
    struct status status = object_check_name(name);
    struct object *output = status.code == RPC_OK ? object_new(&job->engine->lock, name) : NULL;
    if (output)
        job->outputs[job->output_count++] = output;
    job_refuse(job, output || status.code != RPC_OK ? status : status_no_memory());
}

void job_set_for_copy(struct job *job, uint64_t number) {
    job->is_for_copy = true;
    job->copy_number = number;
}

void job_set_write_options(struct job *job, const struct write_options *options) {
    struct object *output = job->outputs[0];
    if (!output)
        return;
    engine_lock(&job->engine->lock);
    output->layout = options->layout;
    output->first_id = options->first_id;
    output->is_evictable = options->is_evictable;
    engine_unlock(&job->engine->lock, NULL);
}

/* Running. */

/* The replaced value was submitted before the copy, so waiting for it cannot deadlock. */
static struct status find_replaced(const struct job *read, struct object **out) {
    LIST_EACH (link, &read->engine->copies) {
        const struct job *copy = CONTAINER_OF(link, struct job, copy_link);
        if (copy->copy_number == read->copy_number && (*out = copy->replaced))
            return (struct status){0};
    }
    return status_new(RPC_NOT_FOUND, "there is no object \"%.*s\"",
                      TEXT_ARGS(text_clip(read->names[0], OBJECT_NAME_SIZE)));
}

static void bind_input(struct job *job, size_t index) {
    struct object *input = NULL;
    job_refuse(job, job->is_for_copy ? find_replaced(job, &input)
                                     : store_find(&job->engine->store, job->names[index], &input));
    if (!input)
        return;
    job->inputs[index] = object_retain(input);
    replica_recount(input->home); /* The input becomes the last to be evicted. */
}

static void note_copy(struct job *job) {
    struct object *replaced = NULL;
    struct status status =
        store_find(&job->engine->store, text_of(job->outputs[0]->name), &replaced);
    status_fini(&status);
    job->replaced = replaced ? object_retain(replaced) : NULL;
    list_append(&job->engine->copies, &job->copy_link);
}

static void submit(struct job *job) {
    job->own.is_submitted = true;
    for (size_t i = 0; i < job->call.input_count; i++)
        if (!job->inputs[i])
            bind_input(job, i);
    if (job->is_for_copy && job->output_count)
        note_copy(job);
    for (size_t i = 0; i < job->output_count && (job->kind == JOB_OP || job->is_for_copy); i++) {
        job_refuse(job, store_add(&job->engine->store, job->outputs[i]));
        if (job->kind == JOB_OP)
            job->outputs[i]->first_id = store_first_id(job->outputs[i]);
    }
}

void job_submit(struct job *job) {
    engine_lock(&job->engine->lock);
    submit(job);
    engine_unlock(&job->engine->lock, job->loop);
}

void job_start(struct job *job, struct job_owner *owner) {
    job->own.owner = owner;
    if (job->kind == JOB_WRITE)
        timer_start_in(&job->own.timeout, job->loop, WRITE_TIMEOUT_S * SECOND);
    engine_lock(&job->engine->lock);
    if (!job->own.is_submitted)
        submit(job);
    bool runs_here = job_begin(job);
    engine_unlock(&job->engine->lock, job->loop);
    if (runs_here)
        job_compute(job, job->loop);
}

void job_set_stalled(struct job *job, struct slot_holder *holder) {
    if (!holder && !job->own.holder)
        return;
    job->own.holder = holder;
    engine_lock(&job->engine->lock);
    (holder ? job_note_stall : job_clear_stall)(job);
    engine_unlock(&job->engine->lock, job->loop);
}

bool job_is_awaited(struct job *job) {
    engine_lock(&job->engine->lock);
    bool is_awaited = false;
    for (size_t i = 0; i < job->output_count && job->state == JOB_UNSTARTED; i++)
        is_awaited |= job->outputs[i]->waiters.length > 0;
    engine_unlock(&job->engine->lock, NULL);
    return is_awaited;
}

/* Results. */

/* Leaves out the replicas that are yet to be evicted for writes. */
static size_t reported_use(const struct device_memory *memory) {
    size_t excess = memory->used - size_min(memory->used, memory->limit);
    return memory->used - size_min(excess, memory->unwritten);
}

size_t engine_list_devices(struct engine *engine, struct device_report out[ENGINE_MAX_DEVICES]) {
    engine_lock(&engine->lock);
    size_t count = engine->device_set.device_count;
    for (size_t i = 0; i < count; i++) {
        const struct local_device *device = engine->device_set.devices[i];
        out[i] = (struct device_report){.name = device->name,
                                        .description = device->info.description,
                                        .is_started = device->start.state == START_DONE,
                                        .slots = device->slot_count,
                                        .running = slot_queue_load(device->slots).running,
                                        .queued = queue_length(&device->waiting),
                                        .queue_limit = device->queue_limit,
                                        .waits = &device->waits,
                                        .memory_bytes = device->memory.limit,
                                        .used_bytes = reported_use(&device->memory),
                                        .pinned_bytes = device->memory.pinned};
    }
    engine_unlock(&engine->lock, NULL);
    return count;
}

const char *job_device(struct job *job) {
    if (job->own.has_reported) /* The device no longer changes, so this needs no lock. */
        return job->device ? job->device->name : NULL;
    engine_lock(&job->engine->lock);
    const char *name = job->device ? job->device->name : NULL;
    engine_unlock(&job->engine->lock, NULL);
    return name;
}

size_t job_value_count(const struct job *job) {
    return job->kind == JOB_READ ? 1 : job->output_count;
}

/* Needs no lock: a read has pinned this home, and an inline output belongs to the job alone. */
struct job_value job_value(const struct job *job, size_t index) {
    const struct object *object = job->kind == JOB_READ ? job->inputs[0] : job->outputs[index];
    if (job->kind != JOB_READ && !object->is_inline)
        return (struct job_value){0};
    return (struct job_value){&object->layout, {object->home->buffer, object->layout.size}};
}

struct text job_result(const struct job *job) {
    return string_text(&job->call.result);
}

void job_report(struct job *job, struct object_report *out) {
    engine_lock(&job->engine->lock);
    object_report(job->kind == JOB_READ ? job->inputs[0] : job->outputs[0], out);
    out->pins -= job->kind == JOB_READ;
    engine_unlock(&job->engine->lock, NULL);
}

/* Writing. */

bool job_grow(struct job *job, size_t length) {
    struct replica *home = job->outputs[0]->home;
    size_t size = job->own.written + length;
    if (job->outputs[0]->layout.rank || size <= home->size)
        return true;
    engine_lock(&job->engine->lock);
    bool has_room = replica_grow(home, size);
    if (!has_room) {
        job->own.has_reported = false;
        timer_start_in(&job->own.timeout, job->loop, WRITE_TIMEOUT_S * SECOND);
        job->wanted_size = size;
        job_begin_growth(job);
    }
    engine_unlock(&job->engine->lock, job->loop);
    return has_room;
}

static bool must_reallocate(const struct job *job, size_t length) {
    return job->outputs[0]->home->buffer && !job->outputs[0]->layout.rank &&
           job->own.written + length > job->own.capacity;
}

size_t job_write_cost(const struct job *job, size_t length) {
    return length + (must_reallocate(job, length) ? job->own.written : 0);
}

struct status job_write(struct job *job, size_t length, void **to_fill) {
    struct replica *home = job->outputs[0]->home;
    size_t size = job->own.written + length;
    if (size > home->size)
        return status_new(RPC_INVALID_ARGUMENT, "%s takes %zu bytes of values, and has more",
                          layout_name(&job->outputs[0]->layout).text, home->size);
    engine_lock(&job->engine->lock);
    store_make_room(home->memory, length);
    home->memory->unwritten -= length;
    home->unwritten -= length;
    engine_unlock(&job->engine->lock, NULL);
    if (must_reallocate(job, length)) { /* Pages that are never written take no memory. */
        size_t capacity = size + size / 8;
        void *grown = realloc(home->buffer, capacity);
        if (!grown)
            return failure_of_memory(capacity);
        home->buffer = grown;
        job->own.capacity = capacity;
    }
    struct status status = replica_allocate(home);
    if (status.code == RPC_OK) {
        *to_fill = (char *)home->buffer + job->own.written;
        job->own.written = size;
    }
    return status;
}

bool job_is_filled(const struct job *job) {
    return job->own.written == job->outputs[0]->home->size;
}

struct status job_commit(struct job *job) {
    struct status status = replica_allocate(job->outputs[0]->home);
    engine_lock(&job->engine->lock);
    if (status.code == RPC_OK)
        status = layout_fill(&job->outputs[0]->layout, job->own.written);
    if (status.code == RPC_OK && !job->is_for_copy)
        status = store_add(&job->engine->store, job->outputs[0]);
    job_end(job, status_copy(&status));
    engine_unlock(&job->engine->lock, job->loop);
    return status;
}
