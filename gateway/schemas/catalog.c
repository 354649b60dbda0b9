#include "gateway/schemas/entry.h"

#include <stdlib.h>

static struct entry *find_entry(const struct catalog *catalog, const struct upstream *upstream) {
    return catalog ? name_table_find(&catalog->entries_by_upstream, NAME_OF_POINTER(upstream))
                   : NULL;
}

struct catalog *catalog_new(struct channel_pool *channel_pool, const struct config *config,
                            struct upstream *const *upstreams, const struct catalog *previous) {
    struct catalog *catalog = calloc(1, sizeof *catalog + config->upstreams.count * sizeof(void *));
    if (!catalog)
        return NULL;
    catalog->config = config;
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct entry *entry = find_entry(previous, upstreams[i]);
        if (!entry)
            entry = entry_new(channel_pool, upstreams[i], config->builtin);
        if (entry)
            entry->control.references++;
        catalog->entries[i] = entry;
        if (!entry || !name_table_add(&catalog->entries_by_upstream,
                                      NAME_OF_POINTER(entry->upstream), entry)) {
            catalog_free(catalog);
            return NULL;
        }
    }
    return catalog;
}

void catalog_take_over(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->config->upstreams.count; i++) {
        struct entry *entry = catalog->entries[i];
        entry->control.catalog = catalog;
        entry->control.index = i;
        if (entry->shared.schema && !catalog->config->upstreams.at[i].schema)
            entry_report_merges(entry, entry->shared.schema, NULL);
    }
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; catalog && i < catalog->config->upstreams.count && catalog->entries[i];
         i++) {
        struct entry *entry = catalog->entries[i];
        if (entry->control.catalog == catalog)
            entry->control.catalog = NULL;
        entry_release(entry);
    }
    if (catalog)
        name_table_fini(&catalog->entries_by_upstream);
    free(catalog);
}
