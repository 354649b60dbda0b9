/* The store maps names to objects, and evicts them. Private to engine/. Hold the engine lock.
 *
 * A job looks up its names when it is submitted and holds the objects from then on, so work on a
 * name follows the order of submission (rule L9).
 *
 * A name keeps its value until a later object is ready. Until then it has several versions, and new
 * work binds to the newest. A version that fails is removed, unless it is the only one. */
#pragma once

#include "engine/memory/object.h"

struct name {
    const char *text; /* Must be first, for compare_names. */
    /* Objects, oldest first. Only the first can be ready, and a failed version is always alone. */
    struct list versions;
    size_t holds;                  /* A hold keeps a name with no versions in the store. */
    const struct file_entry *file; /* The name's entry in the configuration, or NULL. */
    struct link link;              /* In the store's `names`. */
    struct link failed_link;       /* In the store's `failed`. */
};

struct store {
    struct engine_lock *lock;
    void *tree;           /* The names by their text, for tsearch. */
    struct list names;    /* Oldest first. */
    struct list failed;   /* The names that hold only an error, oldest first. */
    struct list pin_sets; /* The sets that are taken, oldest first. */
    uint64_t pin_sets_taken, pin_set_passes;
    bool is_sealed; /* store_add and store_delete fail. */
};

void store_fini(struct store *store);

/* Finds the name's newest version, without retaining it, or returns NOT_FOUND. */
MUST_USE struct status store_find(struct store *store, struct text name, struct object **out);
/* Makes a pending object the newest version of its name. */
MUST_USE struct status store_add(struct store *store, struct object *object);
/* Makes a pending object ready, or failed with a copy of `status`. The caller has a reference. */
void store_complete(struct store *store, struct object *object, const struct status *status);
/* Removes the object from its name's versions, if it is there. May free the object. */
void store_remove(struct store *store, struct object *object);
/* Removes an object that has failed or will fail, unless it is its name's only version. */
void store_withdraw(struct object *object);
/* Removes every version of the name, or returns NOT_FOUND. */
MUST_USE struct status store_delete(struct store *store, struct text name,
                                    struct object_report *out);
/* Evicts idle replicas until `size` more bytes fit in `memory`, or until none is left. */
void store_make_room(struct device_memory *memory, size_t size);

/* Returns the `first_id` of the value that a named object will replace, or zero. */
int64_t store_first_id(const struct object *object);

/* Reports up to `capacity` names, and returns how many. `*cursor` is NULL at the start and at the
 * end of a listing. In between it has a hold on the next name. */
size_t store_report(struct store *store, struct name **cursor, struct object_report *out,
                    size_t capacity);

/* Finds or adds a name, and keeps it in the store until name_release. */
MUST_USE struct status name_hold(struct store *store, const char *text, struct name **out);
/* Accepts NULL. */
void name_release(struct store *store, struct name *name);
/* Returns the name's ready version, or NULL. */
struct object *name_value(const struct name *name);
/* Makes a ready object the name's only version. */
void name_assign(struct name *name, struct object *object);
/* Gives a ready object to a name that has no value. The name's pending versions stay. */
void name_restore(struct name *name, struct object *object);
