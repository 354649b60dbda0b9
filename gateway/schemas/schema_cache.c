#include "gateway/schemas/cache_entry.h"

#include <stdlib.h>

static struct cache_entry *find_entry(const struct schema_cache *schemas,
                                      const struct upstream *upstream) {
    return schemas ? name_table_find(&schemas->entries_by_upstream, NAME_OF_POINTER(upstream))
                   : NULL;
}

struct schema_cache *schema_cache_new(struct channel_pool *channel_pool,
                                      const struct config *config,
                                      struct upstream *const *upstreams,
                                      const struct schema_cache *previous) {
    struct schema_cache *schemas =
        calloc(1, sizeof *schemas + config->upstreams.count * sizeof(void *));
    if (!schemas)
        return NULL;
    schemas->config = config;
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct cache_entry *entry = find_entry(previous, upstreams[i]);
        if (!entry)
            entry = cache_entry_new(channel_pool, upstreams[i], config->builtin);
        if (entry)
            entry->control.references++;
        schemas->entries[i] = entry;
        if (!entry || !name_table_add(&schemas->entries_by_upstream,
                                      NAME_OF_POINTER(entry->upstream), entry)) {
            schema_cache_free(schemas);
            return NULL;
        }
    }
    return schemas;
}

void schema_cache_take_over(struct schema_cache *schemas) {
    for (size_t i = 0; i < schemas->config->upstreams.count; i++) {
        struct cache_entry *entry = schemas->entries[i];
        entry->control.schemas = schemas;
        entry->control.index = i;
        if (entry->shared.schema && !schemas->config->upstreams.at[i].schema)
            cache_entry_report_merges(entry, entry->shared.schema, NULL);
    }
}

void schema_cache_free(struct schema_cache *schemas) {
    for (size_t i = 0; schemas && i < schemas->config->upstreams.count && schemas->entries[i];
         i++) {
        struct cache_entry *entry = schemas->entries[i];
        if (entry->control.schemas == schemas)
            entry->control.schemas = NULL;
        cache_entry_release(entry);
    }
    if (schemas)
        name_table_fini(&schemas->entries_by_upstream);
    free(schemas);
}
