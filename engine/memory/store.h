/* Objects and their names. Private to engine/. Hold the engine's lock for an object that anything
 * else can reach.
 *
 * An object is one immutable value. A job binds its names when it is submitted and holds the
 * objects from then on, so work on a name follows the order of submission (rule L9).
 *
 * A name keeps its value until a later object is ready. Until then it has several versions, and new
 * work binds to the newest. A version that fails leaves the name, unless it is the only one. */
#pragma once

#include "engine/engine.h"

enum object_state { OBJECT_PENDING, OBJECT_READY, OBJECT_FAILED };

struct object {
    const char *name; /* Empty if it is inline. */
    size_t references;
    struct link version_link; /* In its name's `versions`, which has a reference. */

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

struct name {
    const char *text; /* First, for the tree. */
    /* Of objects, oldest first. Only the first can be ready, and a failed one is alone. */
    struct list versions;
    size_t holds;                  /* These keep it in the store while it has no version. */
    const struct file_entry *file; /* What the configuration says of it, or NULL. */
    struct link link;              /* In the store's `names`. */
    struct link failed_link;       /* In the store's `failed`. */
};

struct store {
    void *tree;         /* Of names by their text, for tsearch. */
    struct list names;  /* Oldest first. */
    struct list failed; /* Those that carry only an error, oldest first. */
};

void store_fini(struct engine *engine);

/* Pending and not yet named. The caller has the only reference. NULL when memory runs out. */
struct object *object_new(struct text name);
struct object *object_retain(struct object *object);
/* Accepts NULL. */
void object_release(struct engine *engine, struct object *object);

/* Makes a pending object ready, or failed with a copy of `status`. The caller has a reference. */
void object_settle(struct engine *engine, struct object *object, const struct status *status);

void object_report(const struct object *object, struct object_report *out);

static inline bool object_is_named(const struct object *object) {
    return object->version_link.list != NULL;
}

/* Lends the name's newest version, or is NOT_FOUND. */
MUST_USE struct status store_find(struct engine *engine, struct text name, struct object **out);
/* Makes a pending object the newest version of its name. */
MUST_USE struct status store_name(struct engine *engine, struct object *object);
/* Takes one version from its name, if it is there. May free the object. */
void store_unname(struct engine *engine, struct object *object);
/* The object has failed, or will. It leaves its name, unless it is the only version. */
void store_withdraw(struct engine *engine, struct object *object);
/* Takes every version from the name, or is NOT_FOUND. */
MUST_USE struct status store_delete(struct engine *engine, struct text name,
                                    struct object_report *out);

/* The `first_id` of the value that a named object is to replace, or zero. */
int64_t store_first_id(const struct object *object);

/* Reports up to `capacity` names, and returns how many. `*cursor` is NULL at the start and at the
 * end, and in between holds the next name. */
size_t store_report(struct engine *engine, struct name **cursor, struct object_report *out,
                    size_t capacity);

/* Finds or adds a name, and keeps it in the store until name_release. */
MUST_USE struct status name_hold(struct engine *engine, const char *text, struct name **out);
/* Accepts NULL. */
void name_release(struct engine *engine, struct name *name);
/* Its ready version, or NULL. */
struct object *name_value(const struct name *name);
/* Makes a ready object the name's only version. */
void name_assign(struct engine *engine, struct name *name, struct object *object);
/* Gives a ready object to a name that has no value. Its pending versions stay. */
void name_restore(struct engine *engine, struct name *name, struct object *object);
