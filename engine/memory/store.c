#include "engine/devices/failure.h"
#include "engine/scheduler/state.h"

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
            out->devices |= local_device_bit(replica->device);
    }
}

/* Names. */

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct name *look_up(struct engine *engine, const char *text) {
    struct name **node = tfind(&text, &engine->store.tree, compare_names);
    return node ? *node : NULL;
}

static struct object *version_at(struct link *link) {
    return link ? CONTAINER_OF(link, struct object, version_link) : NULL;
}

static struct name *name_of(const struct object *object) {
    return CONTAINER_OF(object->version_link.list, struct name, versions);
}

struct object *name_value(const struct name *name) {
    struct object *oldest = version_at(name->versions.first);
    return oldest && oldest->state == OBJECT_READY ? oldest : NULL;
}

/* An error is kept only as long as there is room for it among the names. */
static struct status add_name(struct engine *engine, const char *text, struct name **out) {
    struct store *store = &engine->store;
    while (store->names.length >= ENGINE_MOST_OBJECTS && store->failed.first) {
        const struct name *oldest = CONTAINER_OF(store->failed.first, struct name, failed_link);
        store_unname(engine, version_at(oldest->versions.first));
    }
    if (store->names.length >= ENGINE_MOST_OBJECTS)
        return status_new(RPC_RESOURCE_EXHAUSTED, "there are %zu objects already; delete some",
                          store->names.length);
    size_t size = strlen(text) + 1;
    struct name *name = malloc(sizeof *name + size);
    if (name)
        *name = (struct name){.text = memcpy(name + 1, text, size)};
    if (!name || !tsearch(name, &store->tree, compare_names)) {
        free(name);
        return failure_of_memory(sizeof *name + size);
    }
    list_append(&store->names, &name->link);
    *out = name;
    return (struct status){0};
}

struct status name_hold(struct engine *engine, const char *text, struct name **out) {
    struct status status = {0};
    if (!(*out = look_up(engine, text)))
        status = add_name(engine, text, out);
    if (*out)
        (*out)->holds++;
    return status;
}

static void free_if_unused(struct engine *engine, struct name *name) {
    if (name->holds || name->versions.first)
        return;
    tdelete(name, &engine->store.tree, compare_names);
    link_remove(&name->link);
    free(name);
}

void name_release(struct engine *engine, struct name *name) {
    if (!name)
        return;
    name->holds--;
    free_if_unused(engine, name);
}

/* Versions. */

static void remove_version(struct engine *engine, struct object *object) {
    link_remove(&name_of(object)->failed_link);
    link_remove(&object->version_link);
    replica_review(object->home);
    object_release(engine, object);
}

void store_unname(struct engine *engine, struct object *object) {
    if (!object_is_named(object))
        return;
    struct name *name = name_of(object);
    remove_version(engine, object);
    free_if_unused(engine, name);
}

void store_withdraw(struct engine *engine, struct object *object) {
    if (object_is_named(object) && name_of(object)->versions.length > 1)
        remove_version(engine, object);
}

static void add_version(struct engine *engine, struct name *name, struct object *object,
                        bool is_newest) {
    struct object *failure = name->failed_link.list ? version_at(name->versions.first) : NULL;
    list_insert_after(&name->versions, is_newest ? name->versions.last : NULL,
                      &object_retain(object)->version_link);
    if (failure)
        remove_version(engine, failure);
}

static void unname_older(struct engine *engine, const struct object *object) {
    if (!object_is_named(object))
        return;
    LIST_EACH (link, object->version_link.list) {
        if (link == &object->version_link)
            break;
        remove_version(engine, version_at(link));
    }
}

void name_assign(struct engine *engine, struct name *name, struct object *object) {
    add_version(engine, name, object, true);
    unname_older(engine, object);
}

void name_restore(struct engine *engine, struct name *name, struct object *object) {
    add_version(engine, name, object, false);
}

struct status store_name(struct engine *engine, struct object *object) {
    struct name *name;
    struct status status = name_hold(engine, object->name, &name);
    if (name)
        add_version(engine, name, object, true);
    name_release(engine, name);
    return status;
}

void object_settle(struct engine *engine, struct object *object, const struct status *status) {
    CHECK(object->state == OBJECT_PENDING);
    object->state = status->code == RPC_OK ? OBJECT_READY : OBJECT_FAILED;
    object->failure = status_copy(status);
    engine_wake(engine, &object->waiters);
    if (status->code == RPC_OK) {
        unname_older(engine, object);
        return;
    }
    object->layout = (struct layout){0};
    object->first_id = 0;
    if (object_is_named(object) && name_of(object)->versions.length == 1)
        list_append(&engine->store.failed, &name_of(object)->failed_link);
    else
        store_withdraw(engine, object);
}

int64_t store_first_id(const struct object *object) {
    const struct object *value = object_is_named(object) ? name_value(name_of(object)) : NULL;
    return value ? value->first_id : 0;
}

/* Looking up. */

struct status store_find(struct engine *engine, struct text text, struct object **out) {
    struct status status = object_check_name(text);
    if (status.code != RPC_OK)
        return status;
    char key[OBJECT_NAME_SIZE];
    *(char *)mempcpy(key, text.data, text.length) = '\0';
    const struct name *name = look_up(engine, key);
    *out = name ? version_at(name->versions.last) : NULL;
    return *out ? status : status_new(RPC_NOT_FOUND, "there is no object \"%s\"", key);
}

/* A name that is being replaced shows the value that it still has. */
static void report_name(const struct name *name, struct object_report *out) {
    const struct object *newest = version_at(name->versions.last);
    object_report(name_value(name) ? name_value(name) : newest, out);
    out->is_pending = newest->state == OBJECT_PENDING;
}

struct status store_delete(struct engine *engine, struct text text, struct object_report *out) {
    struct object *newest = NULL;
    struct status status = store_find(engine, text, &newest);
    if (newest) {
        report_name(name_of(newest), out);
        unname_older(engine, newest);
        store_unname(engine, newest);
    }
    return status;
}

size_t store_report(struct engine *engine, struct name **cursor, struct object_report *out,
                    size_t capacity) {
    struct link *link = *cursor ? &(*cursor)->link : engine->store.names.first;
    size_t count = 0;
    for (; link && count < capacity; link = link->next)
        if (CONTAINER_OF(link, struct name, link)->versions.first)
            report_name(CONTAINER_OF(link, struct name, link), &out[count++]);
    struct name *previous = *cursor;
    *cursor = link ? CONTAINER_OF(link, struct name, link) : NULL;
    if (*cursor)
        (*cursor)->holds++;
    name_release(engine, previous);
    return count;
}

void store_fini(struct engine *engine) {
    LIST_EACH (link, &engine->store.names) {
        struct object *newest = version_at(CONTAINER_OF(link, struct name, link)->versions.last);
        unname_older(engine, newest);
        store_unname(engine, newest);
    }
}
