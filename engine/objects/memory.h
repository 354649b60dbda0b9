/* Where objects' bytes are, and each device's budget for them. Private to engine/. Hold the
 * engine's lock, except where it says otherwise.
 *
 * A job takes all the memory that it will need in one step, or none, and never waits for more while
 * it holds some. So jobs cannot deadlock over memory. */
#pragma once

#include "engine/ops/op.h"
#include "rpc/loop/loop.h"

struct engine;
struct local_device;
struct object;

enum { PINNED_PERCENT = 70 };

/* In bytes. */
struct memory {
    size_t limit, used;
    size_t pinned;         /* Of `used`: the inputs of admitted jobs. */
    size_t reserved;       /* Of `used`: their outputs. */
    size_t idle;           /* Of `used`: what is in `evictable`. */
    size_t kept;           /* Of `used`: what only a Delete or a Put can free, pinned or not. */
    struct list evictable; /* Of replicas, least recently used first. */
};

enum replica_state { REPLICA_EMPTY, REPLICA_LOADING, REPLICA_READY, REPLICA_BROKEN };

/* An object's bytes on one device. One that is not ready goes with its last pin. */
struct replica {
    struct object *object;
    struct local_device *device; /* NULL for an inline object's home. */
    size_t size;
    void *buffer; /* Until it is ready, only whoever fills it touches this, and needs no lock. */
    enum replica_state state;
    struct status failure;
    size_t pins;
    bool is_output, is_kept;
    struct link link;      /* In its object's replicas. */
    struct link idle_link; /* In its memory's `evictable`. */
    struct task task;      /* Its load, or its disposal. */
};

/* Evicts what it can to get within the limit. */
void memory_set_limit(struct local_device *device, size_t limit);

/* Or NULL. */
struct replica *replica_find(const struct object *object, const struct local_device *device);

/* Adds an empty one, having evicted what it can to make room. NULL when memory runs out. An inline
 * object's home needs no lock. */
struct replica *replica_new(struct object *object, struct local_device *device);
/* Gives it a buffer if it has none. It may block, and needs no lock. */
MUST_USE struct status replica_allocate(struct replica *replica);
/* Lengthens an output's share of the budget, without waiting. */
MUST_USE struct status replica_grow(struct replica *replica, size_t size);

void replica_pin(struct replica *replica);
void replica_unpin(struct engine *engine, struct replica *replica);

/* Recounts it, after its object has gained or lost its name. Accepts NULL. */
void replica_review(struct replica *replica);
/* Frees an object's replicas, of which none may be pinned. */
void replicas_drop(struct engine *engine, struct object *object);

/* Starts to fill an empty, pinned replica on its device's lane: a home from its file, and any other
 * from its home, which must be ready. The end wakes the object's waiters. */
void replica_load(struct replica *replica);

/* The replicas that a job needs. Zero the count to begin. */
struct claim {
    size_t count;
    struct need {
        struct object *object;
        struct local_device *device;
        bool is_home, is_output;
        struct replica *replica; /* Pinned, once the claim is admitted. */
    } needs[2 * OP_MOST_INPUTS + 2];
};

/* Ignores a repeat. */
void claim_add(struct claim *claim, struct need need);

/* Pins all that it needs, or nothing (rules L11 and L12). A success that does not set `is_admitted`
 * means: try again when memory has been freed. */
MUST_USE struct status claim_admit(struct engine *engine, struct claim *claim, bool *is_admitted);
/* For an admitted claim. */
void claim_release(struct engine *engine, struct claim *claim);
