/* Where objects' bytes are, and each device's budget for them. Private to engine/. Hold the
 * engine's lock, except where it says otherwise.
 *
 * A job takes all the memory that it will need in one step, or none, so jobs cannot deadlock over
 * memory. The exception is a write with no shape: see job_admit_growth. */
#pragma once

#include "engine/ops/op.h"
#include "rpc/loop/loop.h"

struct engine;
struct local_device;
struct object;

enum { PINNED_PERCENT = 70 };

/* In bytes. */
struct device_memory {
    size_t limit, used;
    size_t pinned;    /* Of `used`: the inputs of admitted jobs. */
    size_t capped;    /* Of `pinned`: the inputs of ops, which PINNED_PERCENT limits. */
    size_t reserved;  /* Of `used`: their outputs. */
    size_t unwritten; /* Of `reserved`: what writes have yet to fill. Nothing is evicted for it. */
    size_t blocked;   /* Of `reserved`: that of writes which wait to grow. */
    size_t idle;      /* Of `used`: what is in `evictable`. */
    size_t kept;      /* Of `used`: what only a Delete or a Put can free, pinned or not. */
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
    size_t pins, op_pins;
    size_t unwritten;
    uint64_t room_pass, cap_pass; /* For counting it once in a pass over several claims. */
    bool is_output, is_kept;
    struct link link;      /* In its object's replicas. */
    struct link idle_link; /* In its memory's `evictable`. */
    struct task task;      /* Its load, or its disposal. */
};

/* As `used`, without what is yet to be evicted for writes. */
size_t memory_reported_use(const struct device_memory *memory);

/* Evicts what it can to get within the limit. */
void memory_set_limit(struct local_device *device, size_t limit);

/* Or NULL. */
struct replica *replica_find(const struct object *object, const struct local_device *device);

/* Adds an empty one, having evicted what it can to make room. For a write, that is left to
 * replica_note_written. NULL when memory runs out. An inline object's home needs no lock, and its
 * job charges it to the budget. */
struct replica *replica_new(struct object *object, struct local_device *device, bool is_for_write);
/* Gives it a buffer if it has none. It may block, and needs no lock. */
MUST_USE struct status replica_allocate(struct replica *replica);
/* Lengthens a write's share of the device's memory. False if there is no room now. */
MUST_USE bool replica_grow(struct replica *replica, size_t size);
/* A write is about to fill that many more bytes. */
void replica_note_written(struct replica *replica, size_t length);

void replica_pin(struct replica *replica);
void replica_unpin(struct engine *engine, struct replica *replica);

/* Recounts it, after its object has gained or lost its name. Accepts NULL. */
void replica_review(struct replica *replica);
/* Frees an object's replicas, of which none may be pinned. */
void replicas_drop(struct engine *engine, struct object *object);

/* Starts to fill an empty, pinned replica on its device's lane: a home from its file, and any other
 * from its home, which must be ready. The end wakes the object's waiters. */
void replica_load(struct replica *replica);

/* The replicas that a job needs. */
struct pin_set {
    bool is_for_op, is_for_write;
    uint64_t number;  /* Once it is taken: how many were taken before it. */
    struct link link; /* Likewise, in the engine's `claims`. */
    size_t count;
    struct pin {
        struct object *object;
        struct local_device *device;
        bool is_home, is_output;
        struct replica *replica; /* Pinned, once the claim is taken. */
    } pins[2 * OP_MOST_INPUTS + 2];
};

/* What a claim has to wait for. Each has a bit for each device. */
struct shortage {
    uint64_t room, cap;
};

static inline void pin_set_init(struct pin_set *pin_set, bool is_for_op, bool is_for_write) {
    pin_set->is_for_op = is_for_op;
    pin_set->is_for_write = is_for_write;
    pin_set->count = 0;
}

/* Ignores a repeat. */
void pin_set_add(struct pin_set *pin_set, struct pin pin);

/* Finds what it has to wait for, or fails if waiting is no use. The next three need this to have
 * been done since the lock was taken. */
MUST_USE struct status pin_set_check(struct pin_set *pin_set, struct shortage *shortage);
/* Whether it would hold something that another claim is short of. */
bool pin_set_adds_to(const struct pin_set *pin_set, struct shortage shortage);
/* Whether its shortage would end if only the claims before that number were held. */
bool pin_set_fits_beside_older(struct engine *engine, const struct pin_set *pin_set,
                               struct shortage shortage, uint64_t number);
/* Pins all that it needs (rule L11). False, with nothing pinned, when memory runs out. */
MUST_USE bool pin_set_take(struct engine *engine, struct pin_set *pin_set);

void pin_set_release(struct engine *engine, struct pin_set *pin_set);
