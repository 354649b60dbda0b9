/* Objects and their names. Private to engine/. Hold the engine's lock for an object that anything
 * else can reach.
 *
 * An object is one immutable value. A job binds its names when it is submitted and holds the
 * objects from then on, so work on a name follows the order of submission (rule L9). */
#pragma once

#include "engine/engine.h"

enum object_state { OBJECT_PENDING, OBJECT_READY, OBJECT_FAILED };

struct object {
    const char *name; /* First, for the tree. Empty if it is inline. */
    size_t references;
    bool is_named; /* The name still leads to it, and has a reference. */

    enum object_state state;
    struct status failure; /* Eviction is one, too. */
    struct layout layout;
    int64_t first_id;
    _Atomic double memo; /* See `struct operand`. */

    /* An inline one came with a request or leaves with a reply. It belongs to one job, and counts
     * against limits.buffered_bytes rather than a device's memory. */
    bool is_inline;
    bool is_evictable;
    struct npy *file; /* What it is loaded from, or NULL. */

    struct list replicas;
    struct replica *home; /* The one in host memory that others are made from, or NULL. */
    size_t pins;          /* By jobs, as an input. */
    struct list waiters;  /* Jobs that wait for its state or a replica's to change. */
};

struct store {
    void *tree; /* Of objects by name, for tsearch. */
    size_t count;
};

void store_fini(struct engine *engine);

/* Pending and not yet named. The caller has the only reference. NULL when memory runs out. */
struct object *object_new(struct text name);
struct object *object_retain(struct object *object);
/* Accepts NULL. */
void object_release(struct engine *engine, struct object *object);

/* Makes a pending object ready, or failed with a copy of `status`. */
void object_settle(struct engine *engine, struct object *object, const struct status *status);

void object_report(const struct object *object, struct object_report *out);

/* Lends the object, or is NOT_FOUND. */
MUST_USE struct status store_find(struct engine *engine, struct text name, struct object **out);
/* Makes the object's name lead to it, in place of any other. */
MUST_USE struct status store_name(struct engine *engine, struct object *object);
/* Does nothing if the name no longer leads to it. May free the object. */
void store_unname(struct engine *engine, struct object *object);

/* Fills `count` reports. */
void store_report(struct engine *engine, struct object_report *out);

/* Makes these the objects that come from files. */
MUST_USE bool store_set_files(struct engine *engine, const struct object_file *files, size_t count);
