/* The objects that the configuration takes from files. Private to engine/. */
#pragma once

#include "engine/engine.h"

struct file_set;

/* Does all that can fail, and changes no name. Without the engine's lock. */
MUST_USE struct status file_set_new(struct engine *engine, const struct object_file *files,
                                    size_t count, struct file_set **out);

/* Puts `set` in force in place of `old`, which may be NULL. A name takes its file if its entry is
 * new or has changed, or if it has no value. Hold the engine's lock. */
void file_set_apply(struct engine *engine, struct file_set *set, struct file_set *old);

/* Without the engine's lock. Accepts NULL. */
void file_set_free(struct engine *engine, struct file_set *set);
