#include "gateway/schemas/rest_cache.h"

#include "gateway/schemas/cache_entry.h"
#include "rpc/base/log.h"

#include <stdlib.h>

enum { CHECK_INTERVAL_MS = 1000 };

/* An upstream whose bindings come by reflection. */
struct source {
    struct schema_watcher watcher;
    struct rest_cache *cache;
    struct cache_entry *entry;
    size_t upstream;
};

struct rest_cache {
    struct loop *loop;
    const struct config *config;
    atomic_bool has_all_answers; /* Every source has had a first round. It never goes back. */

    struct {
        struct schema **schemas; /* Borrowed from the entries, by upstream. */
        struct timer check;
        bool is_started;
        bool is_outdated; /* Memory ran out for a new table. */
    } control;            /* Control thread only. */

    struct {
        pthread_mutex_t lock;
        struct rest_table *table; /* Written only by the control thread, which reads it unlocked. */
    } shared;                     /* Any thread, holding `lock`. */

    size_t source_count;
    struct source sources[];
};

static bool has_problem(const struct rest_table *table, const char *message) {
    for (const struct rest_problem *at = table ? table->problems : NULL; at; at = at->next)
        if (strcmp(at->message, message) == 0)
            return true;
    return false;
}

/* `known` may be NULL. */
static void log_new_problems(const struct rest_cache *cache, const struct rest_table *known) {
    for (const struct rest_problem *at = cache->shared.table->problems; at; at = at->next)
        if (!has_problem(known, at->message))
            log_line("%s:%u: warning: %s", cache->config->path, at->line, at->message);
}

static void rebuild(struct rest_cache *cache) {
    struct rest_table *table = config_rest_table(cache->config, cache->control.schemas);
    struct rest_table *previous = cache->shared.table;
    cache->control.is_outdated = !table;
    if (!table)
        return;
    pthread_mutex_lock(&cache->shared.lock);
    cache->shared.table = table;
    pthread_mutex_unlock(&cache->shared.lock);
    if (cache->control.is_started)
        log_new_problems(cache, previous);
    rest_table_release(previous);
}

static void on_schema(struct schema_watcher *watcher, struct schema *schema) {
    struct source *source = CONTAINER_OF(watcher, struct source, watcher);
    source->cache->control.schemas[source->upstream] = schema;
    rebuild(source->cache);
}

static void check_sources(struct timer *timer) {
    struct rest_cache *cache = CONTAINER_OF(timer, struct rest_cache, control.check);
    if (cache->control.is_outdated)
        rebuild(cache);
    for (size_t i = 0; i < cache->source_count; i++)
        cache_entry_renew_if_due(cache->sources[i].entry);
    timer_start_in(timer, cache->loop, CHECK_INTERVAL_MS * MILLISECOND);
}

struct rest_cache *rest_cache_new(struct loop *loop, const struct config *config,
                                  struct cache_entry *const *entries) {
    size_t count = config->upstreams.count;
    struct rest_cache *cache = calloc(1, sizeof *cache + count * sizeof(struct source));
    if (!cache)
        return NULL;
    cache->loop = loop;
    cache->config = config;
    cache->control.check.on_due = check_sources;
    cache->control.schemas = calloc(count + 1, sizeof(void *));
    pthread_mutex_init(&cache->shared.lock, NULL);
    for (size_t i = 0; cache->control.schemas && i < count; i++) {
        if (config->upstreams.at[i].schema || !config_has_rest_route_to(config, i))
            continue;
        struct source *source = &cache->sources[cache->source_count++];
        *source = (struct source){{.on_schema = on_schema}, cache, entries[i], i};
        list_append(&entries[i]->control.schema_watchers, &source->watcher.link);
        cache->control.schemas[i] = entries[i]->shared.schema;
    }
    if (cache->control.schemas)
        rebuild(cache);
    if (cache->shared.table)
        return cache;
    rest_cache_free(cache);
    return NULL;
}

void rest_cache_start(struct rest_cache *cache) {
    if (!cache->source_count)
        return;
    cache->control.is_started = true;
    if (cache->shared.table->problems) {
        /* The loader has reported the problems of the descriptor files. */
        struct rest_table *from_files = config_rest_table(cache->config, NULL);
        log_new_problems(cache, from_files);
        rest_table_release(from_files);
    }
    check_sources(&cache->control.check);
}

void rest_cache_stop(struct rest_cache *cache) {
    cache->control.is_started = false;
    timer_stop(&cache->control.check);
}

void rest_cache_free(struct rest_cache *cache) {
    if (!cache)
        return;
    rest_cache_stop(cache);
    for (size_t i = 0; i < cache->source_count; i++)
        link_remove(&cache->sources[i].watcher.link);
    rest_table_release(cache->shared.table);
    pthread_mutex_destroy(&cache->shared.lock);
    free(cache->control.schemas);
    free(cache);
}

static bool awaits_first_answer(struct rest_cache *cache, struct loop *loop) {
    bool has_all_answers = true, is_awaited = false;
    for (size_t i = 0; i < cache->source_count && !is_awaited; i++) {
        struct cache_entry *entry = cache->sources[i].entry;
        pthread_mutex_lock(&entry->shared.lock);
        bool has_answer = entry->shared.schema || entry->shared.queried_ns;
        is_awaited = !has_answer && !cache_entry_is_overdue(entry, loop_now(loop));
        pthread_mutex_unlock(&entry->shared.lock);
        has_all_answers &= has_answer;
    }
    if (has_all_answers)
        cache->has_all_answers = true;
    return is_awaited;
}

/* An entry shows its schema only after the table has it, so the entries are read first. */
struct rest_table *rest_cache_get(struct rest_cache *cache, struct loop *loop,
                                  bool *is_incomplete) {
    *is_incomplete = !cache->has_all_answers && awaits_first_answer(cache, loop);
    pthread_mutex_lock(&cache->shared.lock);
    struct rest_table *table = rest_table_retain(cache->shared.table);
    pthread_mutex_unlock(&cache->shared.lock);
    return table;
}

size_t rest_cache_upstream_count(const struct rest_cache *cache) {
    return cache->source_count;
}

size_t rest_cache_upstream_at(const struct rest_cache *cache, size_t index) {
    return cache->sources[index].upstream;
}
