#include "engine/memory/loadable.h"

#include "engine/memory/object.h"

bool loadable_init(struct loadable *loadable, const struct loadable_ops *ops,
                   struct engine_lock *lock, struct text name) {
    *loadable = (struct loadable){ops, object_new(lock, text_clip(name, OBJECT_NAME_SIZE - 1))};
    if (!loadable->object)
        return false;
    loadable->object->state = OBJECT_READY;
    loadable->object->loadable = loadable;
    return true;
}

void loadable_retain(struct loadable *loadable) {
    engine_lock(loadable->object->lock);
    object_retain(loadable->object);
    engine_unlock(loadable->object->lock, NULL);
}

void loadable_release(struct loadable *loadable) {
    struct engine_lock *lock = loadable->object->lock;
    engine_lock(lock);
    object_release(loadable->object);
    engine_unlock(lock, NULL);
}

void loadable_evict(struct loadable *loadable) {
    engine_lock(loadable->object->lock);
    LIST_EACH (link, &loadable->object->replicas) {
        struct replica *replica = CONTAINER_OF(link, struct replica, link);
        replica->is_unwanted = true;
        if (!replica->pins)
            replica_drop(replica);
    }
    engine_unlock(loadable->object->lock, NULL);
}

void loadable_report(const struct loadable *loadable, struct object_report *out) {
    engine_lock(loadable->object->lock);
    object_report(loadable->object, out);
    engine_unlock(loadable->object->lock, NULL);
}
