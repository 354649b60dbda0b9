#include "engine/failure.h"
#include "engine/state.h"

#include <search.h>
#include <stdlib.h>

/* Objects. */

struct status object_check_name(struct text name) {
    bool is_sound = name.length && name.length < OBJECT_NAME_SIZE;
    for (size_t at = 0, length = 0; at < name.length && is_sound; at += length) {
        length = text_character_length((struct text){name.data + at, name.length - at});
        is_sound = length && (unsigned char)name.data[at] >= ' ';
    }
    return is_sound ? (struct status){0}
                    : status_new(RPC_INVALID_ARGUMENT,
                                 "an object's name is 1 to %d bytes of text, with no control "
                                 "characters",
                                 OBJECT_NAME_SIZE - 1);
}

struct object *object_new(struct text name) {
    struct object *object = malloc(sizeof *object + name.length + 1);
    if (!object)
        return NULL;
    char *copy = (char *)(object + 1);
    *object = (struct object){.name = copy, .references = 1, .is_inline = name.length == 0};
    if (name.length)
        memcpy(copy, name.data, name.length);
    copy[name.length] = '\0';
    return object;
}

struct object *object_retain(struct object *object) {
    object->references++;
    return object;
}

void object_release(struct engine *engine, struct object *object) {
    if (!object || --object->references)
        return;
    replicas_drop(engine, object);
    npy_close(object->file);
    status_fini(&object->failure);
    free(object);
}

void object_settle(struct engine *engine, struct object *object, const struct status *status) {
    CHECK(object->state == OBJECT_PENDING);
    object->state = status->code == RPC_OK ? OBJECT_READY : OBJECT_FAILED;
    object->failure = status_copy(status);
    if (status->code != RPC_OK)
        object->layout = (struct layout){0};
    engine_wake(engine, &object->waiters);
}

void object_report(const struct object *object, struct object_report *out) {
    *out = (struct object_report){.layout = object->layout,
                                  .first_id = object->first_id,
                                  .pins = object->pins,
                                  .is_pending = object->state == OBJECT_PENDING,
                                  .status = status_copy(&object->failure)};
    memcpy(out->name, object->name, strlen(object->name));
    LIST_EACH (link, &object->replicas) {
        const struct replica *replica = CONTAINER_OF(link, struct replica, link);
        if (replica->device && replica->state == REPLICA_READY)
            out->devices |= UINT64_C(1) << replica->device->index;
    }
}

/* Names. */

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct object *look_up(struct engine *engine, const char *name) {
    struct object **node = tfind(&name, &engine->store.tree, compare_names);
    return node ? *node : NULL;
}

struct status store_find(struct engine *engine, struct text name, struct object **out) {
    struct status status = object_check_name(name);
    if (status.code != RPC_OK)
        return status;
    char key[OBJECT_NAME_SIZE];
    *(char *)mempcpy(key, name.data, name.length) = '\0';
    *out = look_up(engine, key);
    return *out ? status : status_new(RPC_NOT_FOUND, "there is no object \"%s\"", key);
}

static void forget(struct engine *engine, struct object *object) {
    object->is_named = false;
    replica_review(object->home);
    object_release(engine, object);
}

struct status store_name(struct engine *engine, struct object *object) {
    struct store *store = &engine->store;
    if (store->count >= ENGINE_MOST_OBJECTS && !look_up(engine, object->name))
        return status_new(RPC_RESOURCE_EXHAUSTED, "there are %zu objects already; delete some",
                          store->count);
    struct object **node = tsearch(object, &store->tree, compare_names);
    if (!node)
        return failure_of_memory(sizeof *object);
    struct object *old = *node;
    *node = object_retain(object);
    object->is_named = true;
    if (old == object)
        store->count++;
    else
        forget(engine, old);
    return (struct status){0};
}

void store_unname(struct engine *engine, struct object *object) {
    if (!object->is_named)
        return;
    tdelete(object, &engine->store.tree, compare_names);
    engine->store.count--;
    forget(engine, object);
}

static void report_next(const void *node, VISIT visit, void *next) {
    if (visit == postorder || visit == leaf)
        object_report(*(struct object *const *)node, (*(struct object_report **)next)++);
}

void store_report(struct engine *engine, struct object_report *out) {
    twalk_r(engine->store.tree, report_next, &out);
}

void store_fini(struct engine *engine) {
    while (engine->store.tree)
        store_unname(engine, *(struct object **)engine->store.tree);
}

/* Files. */

static bool set_file(struct engine *engine, const struct object_file *file) {
    const struct object *old = look_up(engine, file->name);
    if (old && old->file && npy_is_same(old->file, file->file) && old->first_id == file->first_id)
        return true;
    struct object *object = object_new(text_of(file->name));
    if (!object)
        return false;
    object->state = OBJECT_READY;
    object->layout = file->file->format.layout;
    object->first_id = file->first_id;
    object->file = npy_duplicate(file->file);
    struct status status = object->file ? store_name(engine, object) : failure_of_memory(0);
    bool is_set = status.code == RPC_OK;
    status_fini(&status);
    object_release(engine, object);
    return is_set;
}

struct census {
    struct object **objects;
    size_t count;
};

static void note_if_from_file(const void *node, VISIT visit, void *argument) {
    struct census *census = argument;
    struct object *object = *(struct object *const *)node;
    if ((visit == postorder || visit == leaf) && object->file)
        census->objects[census->count++] = object;
}

bool store_set_files(struct engine *engine, const struct object_file *files, size_t count) {
    struct census old = {.objects = calloc(engine->store.count + 1, sizeof(void *))};
    if (!old.objects)
        return false;
    twalk_r(engine->store.tree, note_if_from_file, &old);
    for (size_t i = 0; i < old.count; i++) {
        bool is_listed = false;
        for (size_t j = 0; j < count && !is_listed; j++)
            is_listed = strcmp(files[j].name, old.objects[i]->name) == 0;
        if (!is_listed)
            store_unname(engine, old.objects[i]);
    }
    free(old.objects);
    bool is_set = true;
    for (size_t i = 0; i < count; i++)
        is_set &= set_file(engine, &files[i]);
    return is_set;
}
