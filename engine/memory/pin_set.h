/* The replicas that a job needs. Private to engine/. Hold the engine lock.
 *
 * A job takes all the memory that it will need in one step, or none, so jobs cannot deadlock over
 * memory. The exception is a write with no shape: see admit_growth. */
#pragma once

#include "engine/memory/store.h"

struct pin_set {
    bool is_for_op, is_for_write;
    uint64_t number;  /* Once the set is taken: how many sets were taken before it. */
    struct link link; /* Once the set is taken: in the store's `pin_sets`. */
    size_t count, capacity;
    struct pin {
        struct object *object;
        struct device_memory *memory; /* NULL for an inline object's home. */
        bool is_home, is_output;
        size_t size;             /* Set by pin_set_add. */
        struct replica *replica; /* Pinned once the set is taken. */
    } * pins;                    /* Has `capacity` entries. The job owns it. */
};

/* The devices on which a pin set lacks room, and those on which it would exceed the cap on pins. */
struct shortage {
    uint64_t room, cap;
};

/* Ignores a duplicate. Do not unlock between adding the pins and checking or taking the set. */
void pin_set_add(struct pin_set *set, struct pin pin);

/* Finds what the set must wait for, or fails if waiting cannot help. */
MUST_USE struct status pin_set_check(const struct pin_set *set, struct shortage *shortage);
/* Whether taking the set would add to another set's shortage. */
bool pin_set_adds_to(const struct pin_set *set, struct shortage shortage);
/* Whether the set's shortage would end if only the sets numbered below `number` were held. */
bool pin_set_fits_beside_older(struct store *store, const struct pin_set *set,
                               struct shortage shortage, uint64_t number);
/* Pins every replica (rule L11). False, with nothing pinned, when memory runs out. */
MUST_USE bool pin_set_take(struct store *store, struct pin_set *set);

void pin_set_release(struct pin_set *set);

/* Starts to fill a pinned replica on its device's transfer pool, if it is empty and its source is
 * ready. A copy's source is the home, which must be pinned too. A home is read from its file, and a
 * loadable builds its own state. The end wakes the object's waiters. */
void replica_load(struct replica *replica);
