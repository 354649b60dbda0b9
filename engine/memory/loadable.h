/* An object that is not a tensor, such as a model. Its state is built on a device when an op first
 * needs it there, and is pinned, counted and evicted like a tensor's bytes. It has no name in the
 * store, so callers cannot read, replace or delete it.
 *
 * Any thread may call these functions. Each takes the engine lock. */
#pragma once

#include "engine/memory/object_report.h"

struct engine_lock;

/* Embedded by its implementation. */
struct loadable {
    const struct loadable_ops *ops;
    struct object *object; /* Private. */
};

struct loadable_ops {
    /* These three run on a device's transfer pool without the engine lock, unless the engine is
     * stopping. `measure` finds the bytes that the state will take, so that room can be made for it
     * before it is loaded. The state may outlive its loadable, and several slots may use it at
     * once. */
    struct status (*measure)(struct loadable *loadable, size_t *size);
    struct status (*load)(struct loadable *loadable, void **state);
    void (*unload)(void *state);
    /* Runs under the engine lock, once the last reference, job and load are gone. */
    void (*free)(struct loadable *loadable);
};

/* Makes the first reference. Returns false when memory runs out, and then calls nothing. */
MUST_USE bool loadable_init(struct loadable *loadable, const struct loadable_ops *ops,
                            struct engine_lock *lock, struct text name);
void loadable_retain(struct loadable *loadable);
void loadable_release(struct loadable *loadable);

/* Unloads the state from each device, as soon as no job there is using it. */
void loadable_evict(struct loadable *loadable);
/* The reported size is zero until the state has been measured. */
void loadable_report(const struct loadable *loadable, struct object_report *out);
