/* A load holds its own pins, because every job that wanted it may end first. */
#include "engine/memory/load.h"

#include "engine/devices/failure.h"
#include "engine/devices/pool.h"
#include "engine/memory/npy.h"

static void end_load(struct replica *replica, struct status status) {
    struct object *object = replica->object;
    replica->state = status.code == RPC_OK ? REPLICA_READY : REPLICA_FAILED;
    replica->failure = status;
    engine_wake(object->lock, &object->waiters);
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

void replica_load(struct replica *replica) {
    struct replica *home = replica->object->home;
    if (replica->state != REPLICA_EMPTY || (replica != home && home->state != REPLICA_READY))
        return;
    object_retain(replica->object);
    replica->state = REPLICA_LOADING;
    replica_pin(replica);
    replica_pin(home);
    replica->task.run = load_bytes;
    if (!pool_submit(replica->memory->transfer_pool, &replica->task))
        end_load(replica, failure_of_thread());
}
