#include "engine/slots/slot_registry.h"

#include <stdlib.h>

struct entry {
    struct link link;
    struct slot_queue *device;
    const char *name;
};

static struct entry *entry_of(struct link *link) {
    return CONTAINER_OF(link, struct entry, link);
}

static void entry_free(struct slot_registry *registry, struct entry *entry) {
    name_table_remove(&registry->by_name, text_of(entry->name));
    link_remove(&entry->link);
    slot_queue_release(entry->device);
    free(entry);
}

struct slot_queue *slot_registry_find(struct slot_registry *registry, const char *name) {
    const struct entry *entry = name_table_find(&registry->by_name, text_of(name));
    return entry ? entry->device : NULL;
}

struct slot_queue *slot_registry_get(struct slot_registry *registry,
                                     const struct slot_queue_settings *settings) {
    struct slot_queue *found = slot_registry_find(registry, settings->name);
    if (found)
        return found;
    struct entry *entry = calloc(1, sizeof *entry);
    if (entry)
        entry->device = slot_queue_new(settings);
    if (!entry || !entry->device) {
        free(entry);
        return NULL;
    }
    entry->name = slot_queue_settings(entry->device).name;
    if (!name_table_add(&registry->by_name, text_of(entry->name), entry)) {
        slot_queue_release(entry->device);
        free(entry);
        return NULL;
    }
    list_append(&registry->entries, &entry->link);
    return entry->device;
}

void slot_registry_sweep(struct slot_registry *registry) {
    LIST_EACH (link, &registry->entries)
        if (!slot_queue_is_in_use(entry_of(link)->device))
            entry_free(registry, entry_of(link));
}

void slot_registry_fini(struct slot_registry *registry) {
    LIST_EACH (link, &registry->entries)
        entry_free(registry, entry_of(link));
}
