/* Decides which job gets scarce device memory (rule L12), and which stalled job is preempted. */
#include "engine/scheduler/schedule.h"
#include "rpc/base/budget.h"

#include <stdlib.h>

/* Only this many starved jobs of each priority hold others back, which bounds the work. */
enum { MAX_CONSIDERED = 8 };

/* Stalled jobs. */

/* The bytes that releasing the job would free, or make evictable, on one device. */
static size_t count_releasable(const struct job *job, struct device_memory **memory) {
    size_t size = 0, input_count = job->call.input_count;
    for (size_t i = 0; i < input_count + job->output_count; i++) {
        const struct object *object =
            i < input_count ? job->inputs[i] : job->outputs[i - input_count];
        const struct replica *home = object ? object->home : NULL;
        if (!home || !home->memory || home->is_kept || (*memory && *memory != home->memory) ||
            (object_is_named(object) && job->state != JOB_LENDING))
            continue;
        *memory = home->memory;
        size += home->size;
    }
    return size;
}

void job_clear_stall(struct job *job) {
    struct device_memory *memory = job->stalled_on;
    if (!memory)
        return;
    share_remove(&job->stall);
    if (memory->victim == &job->stall)
        memory->victim = NULL;
    job->stalled_on = NULL;
    job->engine->lock.has_freed_memory = true; /* Starved jobs pick another victim, or fail. */
}

void job_note_stall(struct job *job) {
    struct device_memory *memory = NULL;
    size_t size =
        job->state == JOB_WAITING || job->state == JOB_RUNNING ? 0 : count_releasable(job, &memory);
    if (job->stalled_on == memory && job->stall.link.list && job->stall.amount == size)
        return;
    job_clear_stall(job);
    if (size == 0)
        return;
    shares_add(&memory->stalled, &job->stall, job->waiter.client, size);
    job->stalled_on = memory;
    job->engine->lock.has_freed_memory = true;
}

/* Each device preempts one job at a time, since that job may free enough. */
static void pick_victims(struct engine *engine, uint64_t devices) {
    for (size_t i = 0; i < engine->device_set.device_count; i++) {
        struct device_memory *memory = &engine->device_set.devices[i]->memory;
        struct share *share = shares_largest(&memory->stalled);
        if (!(devices & memory->bit) || memory->victim || !share)
            continue;
        memory->victim = share;
        struct job *job = CONTAINER_OF(share, struct job, stall);
        if (!job->has_preemption)
            loop_post(job->loop, &job->preemption);
        job->has_preemption = true;
    }
}

bool job_confirm_victim(struct job *victim) {
    const struct device_memory *memory = victim->stalled_on;
    if (!memory || memory->victim != &victim->stall)
        return false;
    bool is_wanted = false;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct list *starved = &victim->engine->starved[priority], own = {0};
        LIST_EACH (link, starved) {
            is_wanted |= (job_at(link)->shortage.room & memory->bit) != 0;
            if (job_at(link)->waiter.client == victim->waiter.client) {
                link_remove(link);
                list_append(&own, link);
            }
        }
        for (struct link *link; (link = list_shift(&own));)
            list_append(starved, link);
    }
    if (!is_wanted)
        job_clear_stall(victim);
    return is_wanted;
}

/* Writes that grow. */

void job_stop_growing(struct job *job) {
    if (job->is_waiting_to_grow)
        job->outputs[0]->home->memory->blocked -= job->outputs[0]->home->size;
    job->is_waiting_to_grow = false;
}

/* Growing writes that each hold some memory could deadlock. So a write waits only if it would fit
 * while every other waiting write kept its memory. */
static struct status admit_growth(struct job *job) {
    struct replica *home = job->outputs[0]->home;
    struct device_memory *memory = home->memory;
    job_stop_growing(job);
    if (replica_grow(home, job->wanted_size))
        return (struct status){0};
    if (memory->kept + memory->blocked + job->wanted_size > memory->limit)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "%s has no room for %zu bytes in its memory of %zu (devices.%s.memory)",
                          memory->name, job->wanted_size, memory->limit, memory->name);
    memory->blocked += home->size;
    job->is_waiting_to_grow = true;
    job->is_delayed_by_newer = false;
    job->shortage = (struct shortage){.room = memory->bit};
    pick_victims(job->engine, job->shortage.room);
    return (struct status){0};
}

/* Pins. */

static struct device_memory *home_memory(const struct job *job, const struct object *object) {
    if (object->home || object->is_inline)
        return object->home ? object->home->memory : NULL;
    return job->device && job->device->driver->is_host
               ? &job->device->memory
               : device_set_roomiest_host(&job->engine->device_set);
}

static void add_input_pins(struct job *job, size_t index) {
    struct object *input = job->inputs[index];
    struct device_memory *memory = job->device ? &job->device->memory : NULL;
    if (input->loadable) {
        pin_set_add(&job->pin_set, (struct pin){.object = input, .memory = memory});
        return;
    }
    bool is_accelerator = memory && !memory->driver->is_host;
    bool is_on_device = is_accelerator ? !job->op->uses_host || index < job->op->device_inputs
                                       : memory && !input->is_inline;
    const struct replica *replica = is_on_device ? replica_find(input, memory) : NULL;
    if (!replica || replica->state != REPLICA_READY || input->is_evictable ||
        (is_accelerator && job->op->uses_host))
        pin_set_add(&job->pin_set, (struct pin){input, home_memory(job, input), .is_home = true});
    if (is_on_device)
        pin_set_add(&job->pin_set, (struct pin){.object = input, .memory = memory});
}

/* Each operand may have a home and a copy on the device. */
static bool list_pins(struct job *job) {
    struct pin_set *set = &job->pin_set;
    set->capacity = 2 * (job->call.input_count + job->output_count) + 1;
    if (!set->pins && !(set->pins = malloc(set->capacity * sizeof *set->pins)))
        return false;
    set->is_for_op = job->kind == JOB_OP;
    set->is_for_write = job->kind == JOB_WRITE;
    set->count = 0;
    for (size_t i = 0; i < job->call.input_count; i++)
        add_input_pins(job, i);
    for (size_t i = 0; i < job->output_count; i++) {
        struct object *output = job->outputs[i];
        struct device_memory *home = home_memory(job, output);
        pin_set_add(set, (struct pin){output, home, .is_home = true, .is_output = true});
        if (job->device && !job->device->driver->is_host && !job->op->uses_host)
            pin_set_add(set, (struct pin){output, &job->device->memory, .is_output = true});
    }
    return true;
}

/* Whether the job would take what a job ahead of it is waiting for. */
static bool must_yield(const struct job *job) {
    for (int priority = 0; priority <= (int)job->waiter.priority; priority++) {
        struct link *link = job->engine->starved[priority].first;
        for (size_t i = 0; link && i < MAX_CONSIDERED; link = link->next, i++) {
            const struct job *ahead = job_at(link);
            if ((priority < (int)job->waiter.priority || ahead->is_delayed_by_newer) &&
                pin_set_adds_to(&job->pin_set, ahead->shortage))
                return true;
        }
    }
    return false;
}

/* Newer jobs may overtake a starved job as long as older jobs block it too. Once only newer jobs
 * block it, no more may overtake, so it waits for two rounds of jobs at most. */
static void note_shortage(struct job *job) {
    struct engine *engine = job->engine;
    if (!job->has_lacked_memory)
        job->first_newer_pin_set = engine->store.pin_sets_taken;
    job->has_lacked_memory = true;
    job->is_delayed_by_newer = engine->starved[job->waiter.priority].length < MAX_CONSIDERED &&
                               pin_set_fits_beside_older(&engine->store, &job->pin_set,
                                                         job->shortage, job->first_newer_pin_set);
    pick_victims(engine, job->shortage.room);
}

/* An object that is several of the job's inputs counts once. */
static void count_pins(struct job *job, int change) {
    for (size_t i = 0; i < job->call.input_count; i++) {
        size_t first = 0;
        while (job->inputs[first] != job->inputs[i])
            first++;
        job->inputs[i]->pins += first == i ? (size_t)change : 0;
    }
}

struct status job_admit(struct job *job) {
    if (job->is_admitted)
        return job->wanted_size ? admit_growth(job) : (struct status){0};
    if (!list_pins(job))
        return status_no_memory();
    struct status status = pin_set_check(&job->pin_set, &job->shortage);
    if (status.code != RPC_OK)
        return status;
    if (job->shortage.room || job->shortage.cap) {
        note_shortage(job);
        return status;
    }
    if (must_yield(job))
        return status;
    size_t inline_size = job->has_budget_for_outputs ? 0 : job_inline_size(job);
    if (!budget_take(NULL, inline_size))
        return status_no_memory();
    job->unattributed += inline_size;
    job->has_budget_for_outputs = true; /* The job is admitted again if it has to measure. */
    if (!(job->is_admitted = pin_set_take(&job->engine->store, &job->pin_set)))
        return status_no_memory();
    count_pins(job, 1);
    return status;
}

void job_unpin(struct job *job) {
    count_pins(job, -1);
    pin_set_release(&job->pin_set);
    job->is_admitted = false;
}
