/* An object is one immutable tensor, and a replica is its bytes on one device. An object may
 * instead stand for a loadable, whose replicas hold its state. Private to engine/. Hold the engine
 * lock for any object that another thread can reach, except where noted. */
#pragma once

#include "engine/memory/device_memory.h"
#include "engine/memory/loadable.h"
#include "engine/memory/lock.h"

#include <stdatomic.h>

enum object_state { OBJECT_PENDING, OBJECT_READY, OBJECT_FAILED };

struct object {
    struct engine_lock *lock;
    const char *name; /* Empty for an inline object. */
    size_t references;
    struct link version_link; /* In its name's `versions`, which holds a reference. */

    enum object_state state;
    struct status failure; /* Also says that the object was evicted. */
    struct layout layout;
    int64_t first_id;
    _Atomic double memo; /* See `struct operand`. */

    /* An inline object is part of a request or a reply. It belongs to one job, and counts against
     * limits.buffered_bytes rather than a device's memory. */
    bool is_inline;
    bool is_evictable;
    struct npy *file; /* The file that the object is loaded from, or NULL. */
    /* If this is set, the object has no home, and `layout.size` is zero until it is measured. */
    struct loadable *loadable;

    struct list replicas;
    struct replica *home; /* The replica in host memory that others are copied from, or NULL. */
    size_t pins;          /* The number of admitted jobs that read the object. */
    struct list waiters;  /* Jobs that wait for the state of the object or a replica to change. */
};

enum replica_state {
    REPLICA_EMPTY,
    REPLICA_LOADING,
    REPLICA_READY,
    REPLICA_FAILED,
    REPLICA_MEASURED, /* Its loadable now has a size, so its jobs must be admitted again. */
};

/* A replica that is not ready is freed when its last pin is released. */
struct replica {
    struct object *object;
    struct device_memory *memory; /* NULL for an inline object's home. */
    size_t size;
    void *buffer; /* Until the replica is ready, only its writer uses this, and needs no lock. */
    enum replica_state state;
    bool is_output, is_kept;
    bool is_unwanted; /* It is freed when its last pin is released. */
    struct status failure;
    size_t pins, op_pins;
    size_t unwritten;
    uint64_t room_pass, cap_pass; /* The latest passes over the pin sets that counted it. */
    struct link link;             /* In the object's `replicas`. */
    struct link idle_link;        /* In the memory's `evictable`. */
    struct task task;             /* Loads or frees the replica. */
    void (*unload)(void *state);  /* Set once `buffer` is a loadable's state. */
};

/* Returns a pending object that is in no store, with one reference. NULL when memory runs out. */
struct object *object_new(struct engine_lock *lock, struct text name);
struct object *object_retain(struct object *object);
/* Accepts NULL. */
void object_release(struct object *object);
void object_report(const struct object *object, struct object_report *out);
/* Frees every replica. None may be pinned. */
void object_drop_replicas(struct object *object);

static inline bool object_is_named(const struct object *object) {
    return object->version_link.list != NULL;
}

/* Adds an empty replica, and charges it to `memory` without evicting. NULL when memory runs out. An
 * inline object's home needs no lock, and its job charges it to the budget. */
struct replica *replica_new(struct object *object, struct device_memory *memory, size_t size);
/* Frees a replica that has no pins. */
void replica_drop(struct replica *replica);
/* Returns NULL if the object has no replica there. */
struct replica *replica_find(const struct object *object, const struct device_memory *memory);
/* Allocates the buffer if there is none. May block, and needs no lock. */
MUST_USE struct status replica_allocate(struct replica *replica);
/* Raises a write's reservation to `size` bytes. False if there is no room now. */
MUST_USE bool replica_grow(struct replica *replica, size_t size);

void replica_pin(struct replica *replica);
void replica_unpin(struct replica *replica);
/* Updates the memory's `kept` and `idle` after the replica or its object has changed. An idle
 * replica becomes the most recently used. Accepts NULL. */
void replica_recount(struct replica *replica);

/* Whether the object's value would be lost with this replica. */
static inline bool replica_is_only_copy(const struct replica *replica) {
    return replica == replica->object->home && !replica->object->file;
}
