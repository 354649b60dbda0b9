/* The models of one folder, as of one scan. A repository is immutable and reference-counted, so any
 * thread may hold it while a newer one replaces it. The two share the models that did not change.
 */
#pragma once

#include "engine/models/model.h"

struct model_batch_setting {
    const char *name;
    size_t rows;
};

struct model_settings {
    const char *folder; /* NULL for no models. */
    const struct model_batch_setting *batches;
    size_t batch_count;
};

struct repository {
    size_t count;
    struct model **models; /* Sorted by name, and then from the highest version down. */

    /* The rest is private. */
    atomic_size_t references;
    struct model_settings settings; /* A copy, in `arena`. */
    struct arena arena;
};

/* Scans the folder, which blocks. `previous` may be NULL. */
MUST_USE struct status repository_new(struct engine_lock *lock,
                                      const struct model_settings *settings,
                                      const struct repository *previous, struct repository **out);
/* Like repository_new, but scans only for the model called `name`, and keeps all the others. */
MUST_USE struct status repository_rescan(struct engine_lock *lock,
                                         const struct repository *previous, struct text name,
                                         struct repository **out);

/* The functions below accept NULL, as a repository with no models. */
struct repository *repository_retain(struct repository *repository);
/* May take the engine lock. */
void repository_release(struct repository *repository);

struct model_range {
    struct model *const *at;
    size_t count;
};

/* Finds one version of a model, or with an empty `version` all of them, or returns NOT_FOUND. */
MUST_USE struct status repository_find(const struct repository *repository, struct text name,
                                       struct text version, struct model_range *out);
