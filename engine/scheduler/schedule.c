/* The steps between a job's start and its worker. Each `await` step returns true if the job may
 * continue. Otherwise it has put the job in a list or ended it. A woken job repeats every step. */
#include "engine/scheduler/schedule.h"

enum { LARGEST_COST_HERE = 8 << 10 };

static void leave_device_queue(struct job *job, bool will_run) {
    queue_remove(&job->entry);
    job->waited_until_ns = clock_now();
    if (will_run)
        histogram_record(&job->device->waits, job->waited_until_ns - job->placed_ns);
}

static void set_state(struct job *job, enum job_state next) {
    static const bool is_legal[JOB_ENDED + 1][JOB_ENDED + 1] = {
        [JOB_UNSTARTED] = {[JOB_WAITING] = true, [JOB_ENDED] = true},
        [JOB_WAITING] = {[JOB_RUNNING] = true, [JOB_LENDING] = true, [JOB_ENDED] = true},
        [JOB_RUNNING] = {[JOB_ENDED] = true},
        [JOB_LENDING] = {[JOB_WAITING] = true, [JOB_ENDED] = true},
    };
    CHECK(is_legal[job->state][next]);
    job_clear_stall(job);
    if (job->state == JOB_WAITING) {
        /* Other starved jobs may have been yielding to this job. */
        job->engine->lock.has_freed_memory |=
            job->link.list == &job->engine->starved[job->waiter.priority];
        job_stop_growing(job);
        slot_request_withdraw(job->slot_request);
        job->slot_request = NULL;
        link_remove(&job->link);
        if (job->device)
            leave_device_queue(job, next == JOB_RUNNING);
    }
    if (next == JOB_LENDING || (next == JOB_ENDED && job->state != JOB_LENDING))
        list_append(&job->engine->reports, &job->report.link);
    job->state = next;
}

static bool wait_in(struct job *job, struct list *list) {
    list_append(list, &job->link);
    return false;
}

static bool fail(struct job *job, struct status status) {
    job_end(job, status);
    return false;
}

/* Ending. */

void job_return_slot(struct job *job) {
    if (job->has_slot)
        slot_queue_return_slot(job->device->slots);
    job->has_slot = false;
}

void job_drop_outputs(struct job *job) {
    for (size_t i = 0; i < job->output_count; i++)
        object_release(job->outputs[i]);
    job->output_count = 0;
}

void job_end(struct job *job, struct status status) {
    set_state(job, JOB_ENDED);
    job_refuse(job, status);
    if (job->is_admitted) {
        for (size_t i = 0; i < job->pin_set.count && job->status.code == RPC_OK; i++)
            if (job->pin_set.pins[i].is_output)
                job->pin_set.pins[i].replica->state = REPLICA_READY;
        job_unpin(job);
    }
    job_return_slot(job);
    for (size_t i = 0; i < job->output_count; i++)
        store_complete(&job->engine->store, job->outputs[i], &job->status);
    for (size_t i = 0; i < job->call.input_count; i++) {
        object_release(job->inputs[i]);
        job->inputs[i] = NULL;
    }
    link_remove(&job->copy_link);
    object_release(job->replaced);
    job->replaced = NULL;
    if (job->is_released)
        job_drop_outputs(job);
}

/* Inputs and outputs. */

static bool await_inputs(struct job *job) {
    struct object *pending = NULL;
    for (size_t i = 0; i < job->call.input_count; i++) {
        if (job->inputs[i]->state == OBJECT_FAILED)
            return fail(job, status_copy(&job->inputs[i]->failure));
        if (job->inputs[i]->state == OBJECT_PENDING)
            pending = job->inputs[i];
    }
    return !pending || wait_in(job, &pending->waiters);
}

/* Gives each planned output an object. An output with no name is inline. */
static struct status add_outputs(struct job *job) {
    struct op_call *call = &job->call;
    if (job->output_count > call->output_count)
        return status_new(RPC_INVALID_ARGUMENT, "%s has %zu outputs, and cannot store %zu",
                          job->op->name, call->output_count, job->output_count);
    for (; job->output_count < call->output_count; job->output_count++)
        if (!(job->outputs[job->output_count] = object_new(&job->engine->lock, TEXT(""))))
            return status_no_memory();
    for (size_t i = 0; i < call->output_count; i++) {
        job->outputs[i]->layout = *call->outputs[i].layout;
        call->outputs[i].layout = &job->outputs[i]->layout;
    }
    if (job_inline_size(job) <= job->largest_output)
        return (struct status){0};
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "the output of %s, %zu bytes, exceeds %zu (limits.message_size)%s",
                      job->op->name, job_inline_size(job), job->largest_output,
                      job->op == &search_op ? "" : "; keep it with store_as");
}

static bool await_plan(struct job *job) {
    struct op_call *call = &job->call;
    if (job->is_planned)
        return true;
    job->is_planned = true;
    job->is_batchable = job->op->can_batch != NULL;
    for (size_t i = 0; i < call->input_count; i++) {
        struct object *input = job->inputs[i];
        call->inputs[i] = (struct operand){&input->layout, input->first_id, .memo = &input->memo};
        job->is_batchable &= i == 0 || input->is_inline;
        /* This input may have been pending when an output took its name's `first_id`. */
        for (size_t j = 0; j < job->output_count; j++)
            if (strcmp(input->name, job->outputs[j]->name) == 0)
                job->outputs[j]->first_id = input->first_id;
    }
    struct layout layouts[OP_MAX_OUTPUTS]; /* add_outputs moves these to the objects. */
    struct status status = op_plan(job->op, call, layouts);
    job->is_batchable &= call->batch_size < call->largest_batch;
    if (status.code == RPC_OK)
        status = add_outputs(job);
    return status.code == RPC_OK || fail(job, status);
}

/* A device, its slot and its memory. */

static bool await_discovery(struct job *job) {
    struct device_set *set = &job->engine->device_set;
    for (size_t i = 0; i < (job->kind == JOB_LIST_DEVICES ? set->driver_count : 1); i++) {
        enum start_state state = device_set_discover(&set->drivers[i]);
        if (state == START_UNDER_WAY)
            return wait_in(job, &set->waiters);
        if (state == START_FAILED && i == 0)
            return fail(job, status_copy(&set->drivers[i].discovery.failure));
    }
    return true;
}

static struct status queue_is_full(const struct local_device *device, const char *outcome) {
    return status_new(RPC_RESOURCE_EXHAUSTED, "the queue of device %s is full (queue_limit: %zu)%s",
                      device->name, device->queue_limit, outcome);
}

static bool make_room_in_queue(struct local_device *device, const struct slot_waiter *waiter) {
    size_t waiting = queue_length(&device->waiting), slots = device->slot_count;
    if (waiting < device->queue_limit ||
        waiting + size_min(slot_queue_load(device->slots).running, slots) <
            slots + device->queue_limit)
        return true;
    struct queue_entry *victim = queue_victim(&device->waiting, waiter->priority, waiter->client);
    if (victim)
        job_end(CONTAINER_OF(victim, struct job, entry),
                queue_is_full(device, SLOT_QUEUE_DISPLACED));
    return victim != NULL;
}

/* queue_limit covers every wait at the device: for its start, a slot, memory and loads. */
static bool await_placement(struct job *job) {
    if (job->device && job->device->start.state != START_FAILED)
        return true;
    queue_remove(&job->entry);
    job->device = NULL;
    struct placement_request request = {text_of(job->device_name),
                                        job->op->uses_host && !job->op->device_inputs, job->inputs,
                                        .input_count = job->call.input_count};
    for (size_t i = 0; i < job->output_count; i++)
        request.output_size = size_max(request.output_size, job->outputs[i]->layout.size);
    struct local_device *device;
    struct status status = device_set_place(&job->engine->device_set, &request, &device);
    if (status.code != RPC_OK)
        return fail(job, status);
    if (!device)
        return wait_in(job, &job->engine->device_set.waiters);
    if (!make_room_in_queue(device, &job->waiter))
        return fail(job, queue_is_full(device, ""));
    job->device = device;
    job->placed_ns = clock_now();
    queue_add(&device->waiting, &job->entry, job->waiter.priority, job->waiter.client,
              job->waiter.arrival_ns);
    return true;
}

static bool await_start(struct job *job) {
    enum start_state state = startup_begin(&job->device->start, job->device->memory.transfer_pool);
    if (state == START_FAILED)
        return fail(job, status_copy(&job->device->start.failure));
    return state == START_DONE || wait_in(job, &job->engine->device_set.waiters);
}

static void on_grant(struct slot_waiter *waiter, struct slot_queue *slots) {
    struct job *job = CONTAINER_OF(waiter, struct job, waiter);
    job->slot_request = NULL;
    job->has_slot = true;
    link_remove(&job->link);
    list_append(&job->engine->lock.woken, &job->link);
}

/* A job that queues again keeps its first arrival time, so it goes to the front (rule L11). */
static bool await_slot(struct job *job) {
    if (job->has_slot || slot_queue_try_take(job->device->slots))
        return job->has_slot = job->has_had_slot = true;
    job->slot_request = slot_request_new(NULL, &job->waiter, 1);
    if (!job->slot_request)
        return fail(job, status_no_memory());
    wait_in(job, &job->device->queued);
    CHECK(slot_request_join(job->slot_request, 0, job->device->slots, true));
    return false;
}

static bool await_pins(struct job *job) {
    struct status status = job_admit(job);
    if (status.code != RPC_OK)
        return fail(job, status);
    return (job->is_admitted && !job->is_waiting_to_grow) ||
           wait_in(job, &job->engine->starved[job->waiter.priority]);
}

static bool await_loads(struct job *job) {
    struct object *loading = NULL;
    for (size_t i = 0; i < job->pin_set.count; i++) {
        struct replica *replica = job->pin_set.pins[i].replica;
        if (replica->is_output)
            continue;
        replica_load(replica);
        if (replica->state == REPLICA_FAILED)
            return fail(job, status_copy(&replica->failure));
        if (replica->state == REPLICA_MEASURED) {
            job_unpin(job);
            return wait_in(job, &job->engine->lock.woken);
        }
        if (replica->state != REPLICA_READY && !loading)
            loading = replica->object;
    }
    return !loading || wait_in(job, &loading->waiters);
}

/* Dispatch. */

bool job_join_batch(struct job *job) {
    struct status status = job_admit(job);
    status_fini(&status);
    if (!job->is_admitted)
        return false;
    for (size_t i = 0; i < job->pin_set.count; i++)
        if (!job->pin_set.pins[i].is_output && job->pin_set.pins[i].replica->state != REPLICA_READY)
            return false; /* An inline input has yet to be uploaded. */
    set_state(job, JOB_RUNNING);
    return true;
}

static void compute_on_worker(struct task *task) {
    job_compute(CONTAINER_OF(task, struct job, work), NULL);
}

static void dispatch(struct job *job) {
    set_state(job, JOB_RUNNING);
    /* A batch may linger, which would block the reactor. */
    job->may_run_here &=
        job->device->driver->is_host && !job->is_batchable && job->call.cost <= LARGEST_COST_HERE;
    job->work.run = compute_on_worker;
    job->call.device_memory = job->device->memory.limit;
    job->call.device_slots = job->device->slot_count;
    /* A started device has workers, and they stop only once no job is waiting. */
    CHECK(job->may_run_here || pool_submit(job->device->workers, &job->work));
}

/* A job takes memory only once it has had a slot, and holds no slot while it waits for memory. */
static void advance_op(struct job *job) {
    if (!await_plan(job) || !await_discovery(job) || !await_placement(job) || !await_start(job) ||
        (!job->has_had_slot && !await_slot(job)))
        return;
    if (!await_pins(job) || !await_loads(job))
        job_return_slot(job);
    else if (await_slot(job))
        dispatch(job);
}

static void advance(struct job *job) {
    if (!await_inputs(job))
        return;
    switch (job->kind) {
    case JOB_OP:
        advance_op(job);
        break;
    case JOB_READ:
    case JOB_WRITE:
        if (await_discovery(job) && await_pins(job) && await_loads(job))
            set_state(job, JOB_LENDING);
        break;
    case JOB_LIST_DEVICES:
        if (await_discovery(job))
            job_end(job, (struct status){0});
        break;
    }
}

bool job_begin(struct job *job) {
    set_state(job, JOB_WAITING);
    job->waiter.arrival_ns = job->engine->arrivals++;
    job->waiter.on_grant = on_grant;
    job->may_run_here = true;
    if (job->status.code == RPC_OK)
        advance(job);
    else
        job_end(job, (struct status){0});
    return job->may_run_here &= job->state == JOB_RUNNING;
}

void job_begin_growth(struct job *job) {
    set_state(job, JOB_WAITING);
    advance(job);
}

/* Starved jobs go first. Otherwise later jobs would take the memory that has just been freed. */
static struct job *next_woken(struct engine *engine) {
    for (int priority = PRIORITY_COUNT; engine->lock.has_freed_memory && priority-- > 0;) {
        for (struct link *link; (link = engine->starved[priority].last);) {
            link_remove(link);
            list_insert_after(&engine->lock.woken, NULL, link);
        }
    }
    engine->lock.has_freed_memory = false;
    struct link *link = list_shift(&engine->lock.woken);
    return link ? job_at(link) : NULL;
}

void schedule_and_unlock(struct engine_lock *lock, struct loop *here) {
    struct engine *engine = CONTAINER_OF(lock, struct engine, lock);
    for (struct job *job; (job = next_woken(engine));)
        advance(job);
    struct list reports = {0};
    for (struct link *link; (link = list_shift(&engine->reports));)
        list_append(&reports, link);
    pthread_mutex_unlock(&lock->mutex);
    for (struct link *link; (link = list_shift(&reports));) {
        struct job *job = CONTAINER_OF(link, struct job, report.link);
        (job->loop == here ? loop_defer : loop_post)(job->loop, &job->report);
    }
}
