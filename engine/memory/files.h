/* The objects that the configuration loads from files. Only engine/ calls these functions. */
#pragma once

#include "engine/memory/npy.h"

struct file_set;
struct store;

struct object_file {
    const char *name;
    const struct npy *file;
    int64_t first_id;
};

/* Does all the work that can fail, and changes no name's value. Do not hold the engine lock. */
MUST_USE struct status file_set_new(struct store *store, const struct object_file *files,
                                    size_t count, struct file_set **out);

/* Replaces `old`, which may be NULL, with `set`. A name gets its file's value if its entry is new
 * or has changed, or if it has no value. Hold the engine lock. */
void file_set_apply(struct store *store, struct file_set *set, struct file_set *old);

/* Do not hold the engine lock. Accepts NULL. */
void file_set_free(struct store *store, struct file_set *set);
