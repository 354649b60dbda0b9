#include "engine/memory/store.h"

#include "engine/devices/failure.h"

#include <search.h>
#include <stdlib.h>

static int compare_names(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct name *look_up(struct store *store, const char *text) {
    struct name **node = tfind(&text, &store->tree, compare_names);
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

/* When the store is full, the oldest name that holds only an error makes room. */
static struct status add_name(struct store *store, const char *text, struct name **out) {
    while (store->names.length >= ENGINE_MAX_OBJECTS && store->failed.first) {
        const struct name *oldest = CONTAINER_OF(store->failed.first, struct name, failed_link);
        store_remove(store, version_at(oldest->versions.first));
    }
    if (store->names.length >= ENGINE_MAX_OBJECTS)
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

struct status name_hold(struct store *store, const char *text, struct name **out) {
    struct status status = {0};
    if (!(*out = look_up(store, text)))
        status = add_name(store, text, out);
    if (*out)
        (*out)->holds++;
    return status;
}

static void free_if_unused(struct store *store, struct name *name) {
    if (name->holds || name->versions.first)
        return;
    tdelete(name, &store->tree, compare_names);
    link_remove(&name->link);
    free(name);
}

void name_release(struct store *store, struct name *name) {
    if (!name)
        return;
    name->holds--;
    free_if_unused(store, name);
}

static void remove_version(struct object *object) {
    link_remove(&name_of(object)->failed_link);
    link_remove(&object->version_link);
    replica_recount(object->home);
    object_release(object);
}

void store_remove(struct store *store, struct object *object) {
    if (!object_is_named(object))
        return;
    struct name *name = name_of(object);
    remove_version(object);
    free_if_unused(store, name);
}

void store_withdraw(struct object *object) {
    if (object_is_named(object) && name_of(object)->versions.length > 1)
        remove_version(object);
}

static void add_version(struct name *name, struct object *object, bool is_newest) {
    struct object *failure = name->failed_link.list ? version_at(name->versions.first) : NULL;
    list_insert_after(&name->versions, is_newest ? name->versions.last : NULL,
                      &object_retain(object)->version_link);
    if (failure)
        remove_version(failure);
}

static void remove_older(const struct object *object) {
    while (object->version_link.previous)
        remove_version(version_at(object->version_link.list->first));
}

void name_assign(struct name *name, struct object *object) {
    add_version(name, object, true);
    remove_older(object);
}

void name_restore(struct name *name, struct object *object) {
    add_version(name, object, false);
}

static struct status refuse_change(void) {
    return status_new(RPC_UNAVAILABLE, "the gateway is handing its objects to a new process, so "
                                       "none can be stored or deleted here; try again");
}

struct status store_add(struct store *store, struct object *object) {
    if (store->is_sealed)
        return refuse_change();
    struct name *name;
    struct status status = name_hold(store, object->name, &name);
    if (name)
        add_version(name, object, true);
    name_release(store, name);
    return status;
}

void store_complete(struct store *store, struct object *object, const struct status *status) {
    CHECK(object->state == OBJECT_PENDING);
    object->state = status->code == RPC_OK ? OBJECT_READY : OBJECT_FAILED;
    object->failure = status_copy(status);
    engine_wake(store->lock, &object->waiters);
    if (status->code == RPC_OK) {
        remove_older(object);
        return;
    }
    object->layout = (struct layout){0};
    object->first_id = 0;
    if (object_is_named(object) && name_of(object)->versions.length == 1)
        list_append(&store->failed, &name_of(object)->failed_link);
    else
        store_withdraw(object);
}

int64_t store_first_id(const struct object *object) {
    const struct object *value = object_is_named(object) ? name_value(name_of(object)) : NULL;
    return value ? value->first_id : 0;
}

/* Every pin on an evictable object comes with a pin on its home. So if the home is idle, the other
 * replicas are idle too. */
static void evict(struct store *store, struct replica *replica) {
    struct object *object = replica->object;
    if (!replica_is_only_copy(replica)) {
        replica_drop(replica);
        return;
    }
    object->state = OBJECT_FAILED;
    object->failure = status_new(RPC_NOT_FOUND, "the object \"%s\" was evicted", object->name);
    object_drop_replicas(object);
    store_remove(store, object);
}

void store_make_room(struct device_memory *memory, size_t size) {
    while (memory->used - memory->unwritten + size > memory->limit && memory->evictable.first)
        evict(memory->store, CONTAINER_OF(memory->evictable.first, struct replica, idle_link));
}

struct status store_find(struct store *store, struct text text, struct object **out) {
    struct status status = object_check_name(text);
    if (status.code != RPC_OK)
        return status;
    char key[OBJECT_NAME_SIZE];
    *(char *)mempcpy(key, text.data, text.length) = '\0';
    const struct name *name = look_up(store, key);
    *out = name ? version_at(name->versions.last) : NULL;
    return *out ? status : status_new(RPC_NOT_FOUND, "there is no object \"%s\"", key);
}

/* A name whose value is being replaced reports the old value. */
static void report_name(const struct name *name, struct object_report *out) {
    const struct object *newest = version_at(name->versions.last);
    object_report(name_value(name) ? name_value(name) : newest, out);
    out->is_pending = newest->state == OBJECT_PENDING;
}

struct status store_delete(struct store *store, struct text text, struct object_report *out) {
    if (store->is_sealed)
        return refuse_change();
    struct object *newest = NULL;
    struct status status = store_find(store, text, &newest);
    if (newest) {
        report_name(name_of(newest), out);
        remove_older(newest);
        store_remove(store, newest);
    }
    return status;
}

size_t store_report(struct store *store, struct name **cursor, struct object_report *out,
                    size_t capacity) {
    struct link *link = *cursor ? &(*cursor)->link : store->names.first;
    size_t count = 0;
    for (; link && count < capacity; link = link->next)
        if (CONTAINER_OF(link, struct name, link)->versions.first)
            report_name(CONTAINER_OF(link, struct name, link), &out[count++]);
    struct name *previous = *cursor;
    *cursor = link ? CONTAINER_OF(link, struct name, link) : NULL;
    if (*cursor)
        (*cursor)->holds++;
    name_release(store, previous);
    return count;
}

void store_fini(struct store *store) {
    LIST_EACH (link, &store->names) {
        struct object *newest = version_at(CONTAINER_OF(link, struct name, link)->versions.last);
        remove_older(newest);
        store_remove(store, newest);
    }
}
