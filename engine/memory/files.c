#include "engine/memory/files.h"

#include "engine/devices/failure.h"
#include "engine/memory/store.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <stdlib.h>

struct file_entry {
    struct name *name;     /* The entry has a hold on it. */
    struct object *object; /* NULL once the name has taken it. */
    struct stat identity;
    int64_t first_id;
};

struct file_set {
    size_t count;
    struct file_entry entries[];
};

static struct status entry_init(struct store *store, struct file_entry *entry,
                                const struct object_file *file) {
    *entry = (struct file_entry){.object = object_new(store->lock, text_of(file->name)),
                                 .identity = file->file->identity,
                                 .first_id = file->first_id};
    struct object *object = entry->object;
    if (!object)
        return failure_of_memory(sizeof *object);
    object->state = OBJECT_READY;
    object->layout = file->file->format.layout;
    object->first_id = file->first_id;
    if (!(object->file = npy_duplicate(file->file)))
        return status_new(RPC_RESOURCE_EXHAUSTED, "cannot keep %s open: %s", file->file->path,
                          errno_text(errno));
    engine_lock(store->lock);
    struct status status = name_hold(store, file->name, &entry->name);
    engine_unlock(store->lock, NULL);
    return status;
}

struct status file_set_new(struct store *store, const struct object_file *files, size_t count,
                           struct file_set **out) {
    size_t size = sizeof(struct file_set) + count * sizeof(struct file_entry);
    struct file_set *set = calloc(1, size);
    if (!set)
        return failure_of_memory(size);
    struct status status = {0};
    for (; set->count < count && status.code == RPC_OK; set->count++)
        status = entry_init(store, &set->entries[set->count], &files[set->count]);
    if (status.code == RPC_OK)
        *out = set;
    else
        file_set_free(store, set);
    return status;
}

static void apply_entry(struct file_entry *entry) {
    struct name *name = entry->name;
    bool is_unchanged = name->file && name->file->first_id == entry->first_id &&
                        file_is_same(&entry->identity, &name->file->identity);
    name->file = entry;
    if (is_unchanged && name_value(name))
        return;
    if (is_unchanged)
        name_restore(name, entry->object);
    else
        name_assign(name, entry->object);
    object_release(entry->object);
    entry->object = NULL;
}

void file_set_apply(struct store *store, struct file_set *set, struct file_set *old) {
    for (size_t i = 0; i < set->count; i++)
        apply_entry(&set->entries[i]);
    for (size_t i = 0; old && i < old->count; i++) {
        struct name *name = old->entries[i].name;
        if (name->file != &old->entries[i])
            continue;
        name->file = NULL;
        if (name_value(name) && name_value(name)->file)
            store_remove(store, name_value(name));
    }
}

void file_set_free(struct store *store, struct file_set *set) {
    for (size_t i = 0; set && i < set->count; i++) {
        object_release(set->entries[i].object); /* No other thread can reach it. */
        engine_lock(store->lock);
        name_release(store, set->entries[i].name);
        engine_unlock(store->lock, NULL);
    }
    free(set);
}
