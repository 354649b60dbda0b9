/* Which job gets device memory when it is short (rule L12), and which stalled job gives it up. */
#include "engine/scheduler/schedule.h"
#include "rpc/base/budget.h"

/* Only the first waiting jobs of each priority hold others back, which bounds an admission's work.
 */
enum { MOST_CONSIDERED = 8 };

/* Stalled jobs. */

/* The bytes that releasing the job would free, or make evictable, on one device. */
static size_t count_releasable(const struct job *job, struct local_device **device) {
    size_t size = 0;
    *device = NULL;
    for (size_t i = 0; i <= job->call.input_count; i++) {
        const struct object *object = i < job->call.input_count ? job->inputs[i] : job->output;
        const struct replica *home = object ? object->home : NULL;
        if (!home || !home->device || home->is_kept || (*device && *device != home->device) ||
            (object_is_named(object) && job->state != JOB_LENDING))
            continue;
        *device = home->device;
        size += home->size;
    }
    return size;
}

void job_clear_stall(struct job *job) {
    struct local_device *device = job->stalled_on;
    if (!device)
        return;
    share_remove(&job->stall);
    if (device->victim == job)
        device->victim = NULL;
    job->stalled_on = NULL;
    job->engine->has_freed_memory = true; /* The jobs that wait must pick another, or give up. */
}

void job_note_stall(struct job *job) {
    struct local_device *device = NULL;
    size_t size =
        job->state == JOB_WAITING || job->state == JOB_RUNNING ? 0 : count_releasable(job, &device);
    if (job->stalled_on == device && job->stall.link.list && job->stall.amount == size)
        return;
    job_clear_stall(job);
    if (size == 0)
        return;
    shares_add(&device->stalled, &job->stall, job->waiter.client, size);
    job->stalled_on = device;
    job->engine->has_freed_memory = true;
}

/* One at a time on each device, since that one may free enough. */
static void pick_victims(struct engine *engine, uint64_t devices) {
    for (size_t i = 0; i < engine->device_set.device_count; i++) {
        struct local_device *device = engine->device_set.devices[i];
        struct share *share = shares_largest(&device->stalled);
        if (!(devices & local_device_bit(device)) || device->victim || !share)
            continue;
        struct job *job = device->victim = CONTAINER_OF(share, struct job, stall);
        if (!job->has_notice)
            loop_post(job->loop, &job->notice);
        job->has_notice = true;
    }
}

bool job_confirm_victim(struct job *victim) {
    const struct local_device *device = victim->stalled_on;
    if (!device || device->victim != victim)
        return false;
    bool is_wanted = false;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct list *starved = &victim->engine->starved[priority], own = {0};
        LIST_EACH (link, starved) {
            is_wanted |= (job_at(link)->shortage.room & local_device_bit(device)) != 0;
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

/* Claims. */

static struct local_device *home_for(const struct job *job, const struct object *object) {
    if (object->home || object->is_inline)
        return object->home ? object->home->device : NULL;
    return job->device && job->device->driver->is_host ? job->device
                                                       : device_set_roomiest_host(job->engine);
}

static void add_input_pins(struct job *job, size_t index) {
    struct object *input = job->inputs[index];
    struct local_device *device = job->device;
    bool is_accelerator = device && !device->driver->is_host;
    bool is_on_device = is_accelerator ? !job->op->uses_host || index < job->op->device_inputs
                                       : device && !input->is_inline;
    const struct replica *there = is_on_device ? replica_find(input, device) : NULL;
    if (!there || there->state != REPLICA_READY || input->is_evictable ||
        (is_accelerator && job->op->uses_host))
        pin_set_add(&job->pin_set, (struct pin){input, home_for(job, input), .is_home = true});
    if (is_on_device)
        pin_set_add(&job->pin_set, (struct pin){.object = input, .device = device});
}

static void list_pins(struct job *job) {
    struct pin_set *pin_set = &job->pin_set;
    pin_set_init(pin_set, job->kind == JOB_OP, job->kind == JOB_WRITE);
    for (size_t i = 0; i < job->call.input_count; i++)
        add_input_pins(job, i);
    if (job->output)
        pin_set_add(pin_set, (struct pin){job->output, home_for(job, job->output), .is_home = true,
                                          .is_output = true});
    if (job->device && !job->device->driver->is_host && !job->op->uses_host)
        pin_set_add(pin_set, (struct pin){job->output, job->device, .is_output = true});
}

/* Whether the job would take what a job ahead of it is waiting for. */
static bool must_let_another_go_first(const struct job *job) {
    for (int priority = 0; priority <= (int)job->waiter.priority; priority++) {
        struct link *link = job->engine->starved[priority].first;
        for (size_t i = 0; link && i < MOST_CONSIDERED; link = link->next, i++) {
            const struct job *ahead = job_at(link);
            if ((priority < (int)job->waiter.priority || ahead->is_delayed_by_newer) &&
                pin_set_adds_to(&job->pin_set, ahead->shortage))
                return true;
        }
    }
    return false;
}

/* Newer jobs may pass one that is waiting for older ones anyway. Once only the newer ones are in
 * its way no more pass, so it waits for two rounds of jobs at most. */
static void note_shortage(struct job *job) {
    struct engine *engine = job->engine;
    if (!job->has_lacked_memory)
        job->first_newer_pin_set = engine->pin_sets_taken;
    job->has_lacked_memory = true;
    job->is_delayed_by_newer =
        engine->starved[job->waiter.priority].length < MOST_CONSIDERED &&
        pin_set_fits_beside_older(engine, &job->pin_set, job->shortage, job->first_newer_pin_set);
    pick_victims(engine, job->shortage.room);
}

struct status job_admit(struct job *job) {
    list_pins(job);
    struct status status = pin_set_check(&job->pin_set, &job->shortage);
    if (status.code != RPC_OK)
        return status;
    if (job->shortage.room || job->shortage.cap) {
        note_shortage(job);
        return status;
    }
    if (must_let_another_go_first(job))
        return status;
    size_t inline_size = job->output && job->output->is_inline ? job->output->layout.size : 0;
    if (!budget_take(NULL, inline_size))
        return status_cannot_hold();
    job->unattributed += inline_size;
    job->is_admitted = pin_set_take(job->engine, &job->pin_set);
    return job->is_admitted ? status : status_cannot_hold();
}

/* Writes that grow. */

void job_stop_growing(struct job *job) {
    if (job->is_waiting_to_grow)
        job->output->home->device->memory.blocked -= job->output->home->size;
    job->is_waiting_to_grow = false;
}

/* Writes that each hold a part could wait for each other. So a write waits only if there would be
 * room with none of the other waiting ones gone. */
struct status job_admit_growth(struct job *job) {
    struct replica *home = job->output->home;
    struct local_device *device = home->device;
    struct device_memory *memory = &device->memory;
    job_stop_growing(job);
    if (replica_grow(home, job->wanted_size))
        return (struct status){0};
    if (memory->kept + memory->blocked + job->wanted_size > memory->limit)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "%s has no room for %zu bytes in its memory of %zu (devices.%s.memory)",
                          device->name, job->wanted_size, memory->limit, device->name);
    memory->blocked += home->size;
    job->is_waiting_to_grow = true;
    job->is_delayed_by_newer = false;
    job->shortage = (struct shortage){.room = local_device_bit(device)};
    pick_victims(job->engine, job->shortage.room);
    return (struct status){0};
}
