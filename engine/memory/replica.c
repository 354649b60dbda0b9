#include "engine/devices/failure.h"
#include "engine/scheduler/state.h"

#include <stdlib.h>

static bool is_only_copy(const struct replica *replica) {
    return replica == replica->object->home && !replica->object->file;
}

struct replica *replica_find(const struct object *object, const struct local_device *device) {
    LIST_EACH (link, &object->replicas)
        if (CONTAINER_OF(link, struct replica, link)->device == device)
            return CONTAINER_OF(link, struct replica, link);
    return NULL;
}

/* Brings its memory's counts into line with it. */
void replica_review(struct replica *replica) {
    if (!replica || !replica->device)
        return;
    const struct object *object = replica->object;
    struct device_memory *memory = &replica->device->memory;
    bool is_ready = replica->state == REPLICA_READY;
    bool must_stay = is_only_copy(replica) && !object->is_evictable;
    memory->kept -= replica->is_kept ? replica->size : 0;
    memory->idle -= replica->idle_link.list ? replica->size : 0;
    link_remove(&replica->idle_link);
    replica->is_kept = is_ready && must_stay && object_is_named(object);
    if (is_ready && !must_stay && !replica->pins)
        list_append(&memory->evictable, &replica->idle_link);
    memory->kept += replica->is_kept ? replica->size : 0;
    memory->idle += replica->idle_link.list ? replica->size : 0;
}

/* Freeing. */

static void dispose(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    const struct local_device *device = replica->device;
    if (!device)
        free(replica->buffer);
    else if (replica->buffer)
        device->driver->release(device->facts.context, replica->buffer);
    status_fini(&replica->failure);
    free(replica);
}

static void drop(struct engine *engine, struct replica *replica) {
    struct local_device *device = replica->device;
    CHECK(replica->pins == 0);
    replica->state = REPLICA_EMPTY;
    replica_review(replica);
    link_remove(&replica->link);
    if (replica->object->home == replica)
        replica->object->home = NULL;
    if (device) {
        device->memory.used -= replica->size;
        device->memory.unwritten -= replica->unwritten;
    }
    engine->has_freed_memory |= device != NULL;
    bool is_quick = (!device || device->driver->is_host) && replica->size <= LARGEST_FREED_AT_ONCE;
    replica->task.run = dispose;
    if (is_quick ||
        !pool_submit(device ? device->transfer_pool : engine->housekeeping, &replica->task))
        dispose(&replica->task);
}

void replicas_drop(struct engine *engine, struct object *object) {
    LIST_EACH (link, &object->replicas)
        drop(engine, CONTAINER_OF(link, struct replica, link));
}

/* Whoever pins any replica of an evictable object pins its home too, so the rest are idle. */
static void evict(struct engine *engine, struct replica *replica) {
    struct object *object = replica->object;
    if (!is_only_copy(replica)) {
        drop(engine, replica);
        return;
    }
    object->state = OBJECT_FAILED;
    object->failure = status_new(RPC_NOT_FOUND, "the object \"%s\" was evicted", object->name);
    replicas_drop(engine, object);
    store_unname(engine, object);
}

static void make_room(struct local_device *device, size_t size) {
    struct device_memory *memory = &device->memory;
    while (memory->used - memory->unwritten + size > memory->limit && memory->evictable.first)
        evict(device->engine, CONTAINER_OF(memory->evictable.first, struct replica, idle_link));
}

size_t memory_reported_use(const struct device_memory *memory) {
    size_t excess = memory->used - size_min(memory->used, memory->limit);
    return memory->used - size_min(excess, memory->unwritten);
}

void memory_set_limit(struct local_device *device, size_t limit) {
    device->memory.limit = limit;
    device->engine->has_freed_memory = true;
    make_room(device, 0);
}

/* Making. */

struct replica *replica_new(struct object *object, struct local_device *device, bool is_for_write) {
    size_t size = object->layout.size, unwritten = is_for_write ? size : 0;
    struct replica *replica = malloc(sizeof *replica);
    if (!replica)
        return NULL;
    if (device) {
        make_room(device, size - unwritten);
        device->memory.used += size;
        device->memory.unwritten += unwritten;
    }
    *replica =
        (struct replica){.object = object, .device = device, .size = size, .unwritten = unwritten};
    list_append(&object->replicas, &replica->link);
    return replica;
}

struct status replica_allocate(struct replica *replica) {
    const struct local_device *device = replica->device;
    if (!replica->buffer)
        replica->buffer = device ? device->driver->allocate(device->facts.context, replica->size)
                                 : malloc(size_max(replica->size, 1));
    return replica->buffer ? (struct status){0} : failure_of_memory(replica->size);
}

bool replica_grow(struct replica *replica, size_t size) {
    struct device_memory *memory = &replica->device->memory;
    size_t growth = size - replica->size;
    if (memory->used - memory->idle + growth > memory->limit)
        return false;
    memory->used += growth;
    memory->reserved += growth;
    memory->unwritten += growth;
    replica->unwritten += growth;
    replica->size = size;
    return true;
}

void replica_note_written(struct replica *replica, size_t length) {
    make_room(replica->device, length);
    replica->device->memory.unwritten -= length;
    replica->unwritten -= length;
}

/* Pins. */

static size_t *held_bytes(const struct replica *replica) {
    struct device_memory *memory = &replica->device->memory;
    return replica->is_output ? &memory->reserved : &memory->pinned;
}

void replica_pin(struct replica *replica) {
    if (replica->pins++ || !replica->device)
        return;
    *held_bytes(replica) += replica->size;
    replica_review(replica);
}

void replica_unpin(struct engine *engine, struct replica *replica) {
    if (--replica->pins)
        return;
    if (replica->device) {
        *held_bytes(replica) -= replica->size;
        engine->has_freed_memory = true;
    }
    replica->is_output = false;
    if (replica->state == REPLICA_READY)
        replica_review(replica);
    else
        drop(engine, replica);
}

/* Loading. It has pins of its own, because every job that wanted it may be gone before it ends. */

static void end_load(struct replica *replica, struct status status) {
    struct engine *engine = replica->device->engine;
    struct object *object = replica->object;
    replica->state = status.code == RPC_OK ? REPLICA_READY : REPLICA_BROKEN;
    replica->failure = status;
    engine_wake(engine, &object->waiters);
    if (replica != object->home)
        replica_unpin(engine, object->home);
    replica_unpin(engine, replica);
    object_release(engine, object);
}

static void load(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    const struct local_device *device = replica->device;
    const struct replica *home = replica->object->home;
    struct status status = replica_allocate(replica);
    if (status.code == RPC_OK)
        status = replica == home ? npy_read(replica->object->file, replica->buffer)
                                 : device->driver->upload(device->facts.context, replica->buffer,
                                                          home->buffer, replica->size);
    engine_lock(device->engine);
    end_load(replica, status);
    engine_unlock(device->engine, NULL);
}

void replica_load(struct replica *replica) {
    struct object *object = object_retain(replica->object);
    replica->state = REPLICA_LOADING;
    replica_pin(replica);
    if (replica != object->home)
        replica_pin(object->home);
    replica->task.run = load;
    if (!pool_submit(replica->device->transfer_pool, &replica->task))
        end_load(replica, failure_of_thread());
}
