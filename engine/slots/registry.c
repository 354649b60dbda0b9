#include "engine/slots/registry.h"

#include <stdlib.h>

struct entry {
    struct link link;
    struct device *device;
    const char *name;
};

static struct entry *entry_of(struct link *link) {
    return CONTAINER_OF(link, struct entry, link);
}

static void entry_free(struct registry *registry, struct entry *entry) {
    name_table_remove(&registry->by_name, text_of(entry->name));
    link_remove(&entry->link);
    device_release(entry->device);
    free(entry);
}

struct device *registry_find(struct registry *registry, const char *name) {
    const struct entry *entry = name_table_find(&registry->by_name, text_of(name));
    return entry ? entry->device : NULL;
}

struct device *registry_device(struct registry *registry, const struct device_settings *settings) {
    struct device *found = registry_find(registry, settings->name);
    if (found)
        return found;
    struct entry *entry = calloc(1, sizeof *entry);
    if (entry)
        entry->device = device_new(settings);
    if (!entry || !entry->device) {
        free(entry);
        return NULL;
    }
    entry->name = device_settings(entry->device).name;
    if (!name_table_add(&registry->by_name, text_of(entry->name), entry)) {
        device_release(entry->device);
        free(entry);
        return NULL;
    }
    list_append(&registry->entries, &entry->link);
    return entry->device;
}

void registry_sweep(struct registry *registry) {
    LIST_EACH (link, &registry->entries)
        if (!device_is_in_use(entry_of(link)->device))
            entry_free(registry, entry_of(link));
}

void registry_fini(struct registry *registry) {
    LIST_EACH (link, &registry->entries)
        entry_free(registry, entry_of(link));
}
