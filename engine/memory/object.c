#include "engine/memory/object.h"

#include "engine/devices/failure.h"
#include "engine/devices/pool.h"
#include "engine/memory/npy.h"

#include <stdlib.h>

/* An inline object of up to this many bytes keeps them in its replica's own block. */
enum { LARGEST_EMBEDDED = 512 };

static struct replica *replica_at(struct link *link) {
    return CONTAINER_OF(link, struct replica, link);
}

struct status object_check_name(struct text name) {
    bool is_valid = name.length && name.length < OBJECT_NAME_SIZE;
    for (size_t at = 0, length = 0; at < name.length && is_valid; at += length) {
        length = text_character_length((struct text){name.data + at, name.length - at});
        is_valid = length && (unsigned char)name.data[at] >= ' ';
    }
    if (is_valid)
        return (struct status){0};
    return status_new(RPC_INVALID_ARGUMENT,
                      "an object's name is 1 to %d bytes of text, with no control characters",
                      OBJECT_NAME_SIZE - 1);
}

struct object *object_new(struct engine_lock *lock, struct text name) {
    struct object *object = malloc(sizeof *object + name.length + 1);
    if (!object)
        return NULL;
    char *copy = (char *)(object + 1);
    *object = (struct object){lock, .name = copy, .references = 1, .is_inline = !name.length};
    *(char *)mempcpy(copy, name.length ? name.data : "", name.length) = '\0';
    return object;
}

struct object *object_retain(struct object *object) {
    object->references++;
    return object;
}

void object_release(struct object *object) {
    if (!object || --object->references)
        return;
    object_drop_replicas(object);
    npy_close(object->file);
    if (object->loadable)
        object->loadable->ops->free(object->loadable);
    status_fini(&object->failure);
    free(object);
}

void object_report(const struct object *object, struct object_report *out) {
    *out = (struct object_report){.layout = object->layout,
                                  .first_id = object->first_id,
                                  .pins = object->pins,
                                  .is_pending = object->state == OBJECT_PENDING,
                                  .is_evictable = object->is_evictable,
                                  .is_only_in_memory = !object->file && !object->loadable,
                                  .status = status_copy(&object->failure)};
    memcpy(out->name, object->name, strlen(object->name));
    LIST_EACH (link, &object->replicas)
        if (replica_at(link)->memory && replica_at(link)->state == REPLICA_READY)
            out->devices |= replica_at(link)->memory->bit;
}

struct replica *replica_find(const struct object *object, const struct device_memory *memory) {
    LIST_EACH (link, &object->replicas)
        if (replica_at(link)->memory == memory)
            return replica_at(link);
    return NULL;
}

static void uncount(struct replica *replica) {
    replica->memory->kept -= replica->is_kept ? replica->size : 0;
    replica->memory->idle -= replica->idle_link.list ? replica->size : 0;
    link_remove(&replica->idle_link);
}

void replica_recount(struct replica *replica) {
    if (!replica || !replica->memory)
        return;
    const struct object *object = replica->object;
    struct device_memory *memory = replica->memory;
    bool is_ready = replica->state == REPLICA_READY;
    bool must_stay = replica_is_only_copy(replica) && !object->is_evictable;
    uncount(replica);
    replica->is_kept = is_ready && must_stay && object_is_named(object);
    if (is_ready && !must_stay && !replica->pins)
        list_append(&memory->evictable, &replica->idle_link);
    memory->kept += replica->is_kept ? replica->size : 0;
    memory->idle += replica->idle_link.list ? replica->size : 0;
}

static void free_replica(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    const struct device_memory *memory = replica->memory;
    if (!memory)
        free(replica->size > LARGEST_EMBEDDED ? replica->buffer : NULL);
    else if (replica->unload)
        replica->unload(replica->buffer);
    else if (replica->buffer)
        memory->driver->release(memory->info->context, replica->buffer);
    status_fini(&replica->failure);
    free(replica);
}

void replica_drop(struct replica *replica) {
    struct object *object = replica->object;
    struct device_memory *memory = replica->memory;
    CHECK(replica->pins == 0);
    link_remove(&replica->link);
    if (object->home == replica)
        object->home = NULL;
    if (memory) {
        uncount(replica);
        memory->used -= replica->size;
        memory->unwritten -= replica->unwritten;
        object->lock->has_freed_memory = true;
    }
    bool is_quick = (!memory || memory->driver->is_host) && !replica->unload &&
                    replica->size <= LARGEST_FREED_AT_ONCE;
    struct pool *pool = memory ? memory->transfer_pool : object->lock->housekeeping;
    replica->task.run = free_replica;
    if (is_quick || !pool_submit(pool, &replica->task))
        free_replica(&replica->task);
}

void object_drop_replicas(struct object *object) {
    LIST_EACH (link, &object->replicas)
        replica_drop(replica_at(link));
}

struct replica *replica_new(struct object *object, struct device_memory *memory, size_t size) {
    bool is_embedded = !memory && size <= LARGEST_EMBEDDED;
    struct replica *replica = malloc(sizeof *replica + (is_embedded ? size : 0));
    if (!replica)
        return NULL;
    *replica = (struct replica){.object = object, .memory = memory, .size = size};
    replica->buffer = is_embedded ? replica + 1 : NULL;
    list_append(&object->replicas, &replica->link);
    if (memory)
        memory->used += size;
    return replica;
}

struct status replica_allocate(struct replica *replica) {
    const struct device_memory *memory = replica->memory;
    if (!replica->buffer)
        replica->buffer = memory ? memory->driver->allocate(memory->info->context, replica->size)
                                 : malloc(replica->size);
    return replica->buffer ? (struct status){0} : failure_of_memory(replica->size);
}

bool replica_grow(struct replica *replica, size_t size) {
    struct device_memory *memory = replica->memory;
    size_t growth = size - replica->size;
    if (growth > memory_room(memory))
        return false;
    memory->used += growth;
    memory->reserved += growth;
    memory->unwritten += growth;
    replica->unwritten += growth;
    replica->size = size;
    return true;
}

static size_t *held_bytes(const struct replica *replica) {
    return replica->is_output ? &replica->memory->reserved : &replica->memory->pinned;
}

void replica_pin(struct replica *replica) {
    if (replica->pins++ || !replica->memory)
        return;
    *held_bytes(replica) += replica->size;
    replica_recount(replica);
}

void replica_unpin(struct replica *replica) {
    if (--replica->pins)
        return;
    if (replica->memory) {
        *held_bytes(replica) -= replica->size;
        replica->object->lock->has_freed_memory = true;
    }
    replica->is_output = false;
    if (replica->state == REPLICA_READY && !replica->is_unwanted)
        replica_recount(replica);
    else
        replica_drop(replica);
}
