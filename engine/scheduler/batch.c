/* Runs compatible queued jobs together, on one slot. */
#include "engine/scheduler/schedule.h"

#include <time.h>

enum {
    /* With fewer queries, a product spends its time reading the matrix, not multiplying. */
    SMALLEST_SHARE = 16,
    LINGER_DIVISOR = 8,
    LINGER_STEP_NS = 200 * 1000,
};

#define LONGEST_LINGER_NS (10 * MILLISECOND)

static bool is_compatible(const struct job *first, const struct job *next) {
    return first->op == next->op && first->inputs[0] == next->inputs[0] &&
           first->waiter.priority == next->waiter.priority && next->is_batchable &&
           first->op->can_batch(&first->call, &next->call);
}

static size_t count_compatible(const struct job *first) {
    size_t count = 0;
    LIST_EACH (link, &first->device->queued)
        count += is_compatible(first, job_at(link));
    return count;
}

/* How many jobs may join `first`. The demand is split evenly, so that every slot has work. */
static size_t batch_room(const struct job *first, size_t demand) {
    const struct local_device *device = first->device;
    size_t share = (demand + device->slot_count - 1) / device->slot_count;
    return size_min(size_min(size_max(share, SMALLEST_SHARE), OP_LARGEST_BATCH) - 1,
                    demand - size_min(demand, device->batching.running));
}

/* Clients that have just had a reply tend to ask again. A batch that starts without them splits the
 * clients into two lasting groups, and each group pays for reading the whole matrix. */
static bool should_linger(const struct job *first) {
    const struct batching *batching = &first->device->batching;
    return first->op->lingers && batching->first_input == first->inputs[0] &&
           clock_now() < batching->linger_until_ns &&
           count_compatible(first) < batch_room(first, batching->demand);
}

void batch_fill(struct job *first) {
    struct local_device *device = first->device;
    engine_lock(&first->engine->lock);
    device->batching.running++;
    while (should_linger(first)) {
        engine_unlock(&first->engine->lock, NULL);
        nanosleep(&(struct timespec){.tv_nsec = LINGER_STEP_NS}, NULL);
        engine_lock(&first->engine->lock);
    }
    size_t room = batch_room(first, device->batching.running + count_compatible(first));
    size_t size = first->call.batch_size;
    struct op_call **end = &first->call.next;
    LIST_EACH (link, &device->queued) {
        struct job *job = job_at(link);
        if (room && size + job->call.batch_size <= first->call.largest_batch &&
            is_compatible(first, job) && job_join_batch(job)) {
            size += job->call.batch_size;
            *end = &job->call;
            end = &job->call.next;
            device->batching.running++;
            room--;
        }
    }
    engine_unlock(&first->engine->lock, NULL);
}

void batch_end(const struct job *first, int64_t began_ns) {
    struct batching *batching = &first->device->batching;
    int64_t now_ns = clock_now(), linger_ns = (now_ns - began_ns) / LINGER_DIVISOR;
    batching->first_input = first->inputs[0];
    batching->demand = batching->running + count_compatible(first);
    batching->linger_until_ns =
        now_ns + (linger_ns < LONGEST_LINGER_NS ? linger_ns : LONGEST_LINGER_NS);
    for (const struct op_call *call = &first->call; call; call = call->next)
        batching->running--;
}
