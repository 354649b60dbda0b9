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

/* The size of a state is known only once it is loaded. State that does not fit is unloaded, and its
 * jobs wait for that much room before they load it again. */
static bool keep_state(struct replica *replica, void *state, size_t size) {
    struct device_memory *memory = replica->memory;
    size_t reserved = replica->size, growth = size - size_min(size, reserved);
    replica->object->layout.size = size;
    if (growth > memory_room(memory)) {
        replica->state = REPLICA_NO_ROOM;
        link_remove(&replica->link); /* The jobs must not find it again. */
        return false;
    }
    store_make_room(memory, growth);
    memory->used = memory->used - reserved + size;
    memory->pinned = memory->pinned - reserved + size;
    if (replica->op_pins)
        memory->capped = memory->capped - reserved + size;
    replica->size = size;
    replica->buffer = state;
    replica->unload = replica->object->loadable->ops->unload;
    return true;
}

static void load_state(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    struct loadable *loadable = replica->object->loadable;
    const struct loadable_ops *ops = loadable->ops;
    struct engine_lock *lock = replica->object->lock;
    void *state = NULL;
    size_t size = 0;
    struct status status = ops->load(loadable, &state, &size);
    engine_lock(lock);
    bool must_unload = status.code == RPC_OK && !keep_state(replica, state, size);
    end_load(replica, status);
    engine_unlock(lock, NULL);
    if (must_unload)
        ops->unload(state);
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
    replica->task.run = replica->object->loadable ? load_state : load_bytes;
    if (!pool_submit(replica->memory->transfer_pool, &replica->task))
        end_load(replica, failure_of_thread());
}
