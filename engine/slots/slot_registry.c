#include "engine/slots/slot_registry.h"

#include <stdlib.h>

struct entry {
    struct link link;
    struct slot_queue *queue;
};

static struct entry *entry_of(struct link *link) {
    return CONTAINER_OF(link, struct entry, link);
}

static struct text name_of(struct slot_queue *queue) {
    return text_of(slot_queue_settings(queue).name);
}

static void entry_free(struct slot_registry *registry, struct entry *entry) {
    name_table_remove(&registry->by_name, name_of(entry->queue));
    link_remove(&entry->link);
    slot_queue_release(entry->queue);
    free(entry);
}

struct slot_queue *slot_registry_find(struct slot_registry *registry, const char *name) {
    const struct entry *entry = name_table_find(&registry->by_name, text_of(name));
    return entry ? entry->queue : NULL;
}

struct slot_queue *slot_registry_get(struct slot_registry *registry,
                                     const struct slot_queue_settings *settings) {
    struct slot_queue *found = slot_registry_find(registry, settings->name);
    if (found)
        return found;
    struct entry *entry = malloc(sizeof *entry);
    struct slot_queue *queue = entry ? slot_queue_new(settings) : NULL;
    if (!queue || !name_table_add(&registry->by_name, name_of(queue), entry)) {
        slot_queue_release(queue);
        free(entry);
        return NULL;
    }
    entry->queue = queue;
    list_append(&registry->entries, &entry->link);
    return entry->queue;
}

void slot_registry_sweep(struct slot_registry *registry) {
    LIST_EACH (link, &registry->entries)
        if (!slot_queue_is_in_use(entry_of(link)->queue))
            entry_free(registry, entry_of(link));
}

void slot_registry_fini(struct slot_registry *registry) {
    LIST_EACH (link, &registry->entries)
        entry_free(registry, entry_of(link));
}
