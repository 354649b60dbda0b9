/* Fills replicas. A load holds its own pins, because every job that wanted it may end first. */
#include "engine/devices/failure.h"
#include "engine/devices/pool.h"
#include "engine/memory/npy.h"
#include "engine/memory/pin_set.h"

static void end_load(struct replica *replica, struct status status) {
    struct object *object = replica->object;
    if (replica->state == REPLICA_LOADING)
        replica->state = status.code == RPC_OK ? REPLICA_READY : REPLICA_FAILED;
    replica->failure = status;
    engine_wake(object->lock, &object->waiters);
    if (object->home)
        replica_unpin(object->home);
    replica_unpin(replica);
    object_release(object);
}

static void load_bytes(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    const struct device_memory *memory = replica->memory;
    const struct replica *home = replica->object->home;
    struct engine_lock *lock = replica->object->lock;
    struct status status = replica_allocate(replica);
    if (status.code == RPC_OK)
        status = replica == home ? npy_read(replica->object->file, replica->buffer)
                                 : memory->driver->upload(memory->info->context, replica->buffer,
                                                          home->buffer, replica->size);
    engine_lock(lock);
    end_load(replica, status);
    engine_unlock(lock, NULL);
}

/* Ends a load whose jobs all ended while it was queued (rule L5). A loadable may take seconds, and
 * other loads and a shutdown would wait for it. */
static bool skip_if_unwanted(struct replica *replica) {
    struct engine_lock *lock = replica->object->lock;
    engine_lock(lock);
    bool is_unwanted = replica->pins == 1;
    if (is_unwanted)
        end_load(replica, (struct status){.code = RPC_CANCELLED});
    engine_unlock(lock, NULL);
    return is_unwanted;
}

/* No room was reserved for the replica, so it is dropped, and its jobs ask for a new one. */
static void measure_state(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    struct object *object = replica->object;
    struct engine_lock *lock = object->lock;
    if (skip_if_unwanted(replica))
        return;
    size_t size = 0;
    struct status status = object->loadable->ops->measure(object->loadable, &size);
    engine_lock(lock);
    if (status.code == RPC_OK) {
        object->layout.size = size_max(size, 1);
        replica->state = REPLICA_MEASURED;
        link_remove(&replica->link);
    }
    end_load(replica, status);
    engine_unlock(lock, NULL);
}

static void load_state(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    struct loadable *loadable = replica->object->loadable;
    struct engine_lock *lock = replica->object->lock;
    if (skip_if_unwanted(replica))
        return;
    void *state = NULL;
    struct status status = loadable->ops->load(loadable, &state);
    engine_lock(lock);
    if (status.code == RPC_OK) {
        replica->buffer = state;
        replica->unload = loadable->ops->unload;
    }
    end_load(replica, status);
    engine_unlock(lock, NULL);
}

void replica_load(struct replica *replica) {
    struct replica *home = replica->object->home;
    if (replica->state != REPLICA_EMPTY ||
        (home && replica != home && home->state != REPLICA_READY))
        return;
    object_retain(replica->object);
    replica->state = REPLICA_LOADING;
    replica_pin(replica);
    if (home)
        replica_pin(home);
    replica->task.run = !replica->object->loadable ? load_bytes
                        : replica->size            ? load_state
                                                   : measure_state;
    if (!pool_submit(replica->memory->transfer_pool, &replica->task))
        end_load(replica, failure_of_thread());
}
