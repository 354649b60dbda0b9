#include "gateway/stats/stats_store.h"

#include <stdlib.h>

/* Shared by the stores of successive configurations. */
struct route_stats {
    atomic_size_t references;
    struct {
        _Alignas(64) struct route_stats_shard shard; /* So that reactors share no cache line. */
    } reactors[];
};

struct entry {
    const char *name;
    struct route_stats *counters;
    struct stats_route *first, *last;
};

struct stats_store {
    size_t reactor_count;
    struct entry *entries;
    size_t entry_count;
    struct name_table entries_by_name;
    struct arena arena;
};

static struct entry *find_entry(const struct stats_store *stats, const char *name) {
    return stats ? name_table_find(&stats->entries_by_name, text_of(name)) : NULL;
}

static struct route_stats *route_stats_new(size_t reactor_count) {
    struct route_stats *counters;
    size_t size = sizeof *counters + reactor_count * sizeof *counters->reactors;
    counters = aligned_alloc(_Alignof(struct route_stats), size);
    return counters ? memset(counters, 0, size) : NULL;
}

/* Finds or creates the entry for `name`. Returns NULL when memory runs out. */
static struct entry *open_entry(struct stats_store *stats, const char *name,
                                const struct stats_store *previous) {
    struct entry *entry = find_entry(stats, name);
    if (entry)
        return entry;
    const struct entry *inherited = find_entry(previous, name);
    struct route_stats *counters =
        inherited ? inherited->counters : route_stats_new(stats->reactor_count);
    if (!counters)
        return NULL;
    atomic_fetch_add(&counters->references, 1);
    entry = &stats->entries[stats->entry_count++];
    *entry = (struct entry){.name = name, .counters = counters};
    return name_table_add(&stats->entries_by_name, text_of(name), entry) ? entry : NULL;
}

static bool open_entries(struct stats_store *stats, const struct config *config,
                         const struct stats_store *previous) {
    size_t count = config->routes.count;
    struct stats_route *routes = arena_allocate(&stats->arena, count, sizeof *routes);
    stats->entries = arena_allocate(&stats->arena, count + 1, sizeof *stats->entries);
    if (!routes || !stats->entries)
        return false;
    for (struct stats_route *route = routes; route < routes + count; route++) {
        route->config = &config->routes.at[route - routes];
        struct entry *entry = open_entry(stats, route_name(route->config), previous);
        if (!entry)
            return false;
        if (entry->last)
            entry->last->next = route;
        else
            entry->first = route;
        entry->last = route;
    }
    return open_entry(stats, UNROUTED, previous) != NULL;
}

struct stats_store *stats_store_new(const struct config *config,
                                    const struct stats_store *previous) {
    struct stats_store *stats = malloc(sizeof *stats);
    if (!stats)
        return NULL;
    *stats =
        (struct stats_store){.reactor_count = previous ? previous->reactor_count : config->workers};
    if (open_entries(stats, config, previous))
        return stats;
    stats_store_free(stats);
    return NULL;
}

void stats_store_free(struct stats_store *stats) {
    if (!stats)
        return;
    for (size_t i = 0; i < stats->entry_count; i++)
        if (atomic_fetch_sub(&stats->entries[i].counters->references, 1) == 1)
            free(stats->entries[i].counters);
    name_table_fini(&stats->entries_by_name);
    arena_fini(&stats->arena);
    free(stats);
}

struct route_stats_shard *stats_store_shard(const struct stats_store *stats,
                                            const struct route_config *route, size_t reactor) {
    return &find_entry(stats, route ? route_name(route) : UNROUTED)
                ->counters->reactors[reactor]
                .shard;
}

static void add_shard(struct route_totals *totals, const struct route_stats_shard *shard) {
    uint64_t ended = 0;
    for (size_t code = 0; code < RPC_CODE_COUNT; code++) {
        uint64_t count = counter_read(&shard->codes[code]);
        counter_add(&totals->sum.codes[code], count);
        ended += count;
    }
    uint64_t started = counter_read(&shard->started); /* A relaxed load, so it may lag `ended`. */
    totals->calls += ended;
    totals->in_flight += started > ended ? started - ended : 0;
    counter_add(&totals->sum.retries, counter_read(&shard->retries));
    counter_add(&totals->sum.hedges, counter_read(&shard->hedges));
    histogram_add(&totals->sum.duration, &shard->duration);
    for (size_t i = 0; i < REFUSAL_COUNT; i++)
        counter_add(&totals->sum.refusals[i], counter_read(&shard->refusals[i]));
    for (size_t i = 0; i < MIRROR_OUTCOME_COUNT; i++) {
        counter_add(&totals->sum.mirrors[i], counter_read(&shard->mirrors[i]));
        totals->has_mirror |= counter_read(&shard->mirrors[i]) > 0;
    }
    for (size_t outcome = 0; outcome < FANOUT_OUTCOME_COUNT; outcome++) {
        counter_add(&totals->sum.fanouts[outcome], counter_read(&shard->fanouts[outcome]));
        totals->fans_out |= counter_read(&shard->fanouts[outcome]) > 0;
    }
}

struct route_totals *stats_store_read(const struct stats_store *stats, struct arena *arena,
                                      size_t *count) {
    *count = stats->entry_count;
    struct route_totals *totals = arena_allocate(arena, *count, sizeof *totals);
    for (size_t i = 0; totals && i < *count; i++) {
        const struct entry *entry = &stats->entries[i];
        totals[i] = (struct route_totals){.name = entry->name, .routes = entry->first};
        for (size_t reactor = 0; reactor < stats->reactor_count; reactor++)
            add_shard(&totals[i], &entry->counters->reactors[reactor].shard);
        for (const struct stats_route *route = entry->first; route; route = route->next) {
            totals[i].fans_out |= config_is_set(&route->config->fanout.item);
            totals[i].has_mirror |= config_is_set(&route->config->mirror.item);
        }
    }
    return totals;
}

const char *mirror_outcome_name(enum mirror_outcome outcome) {
    static const char *const names[MIRROR_OUTCOME_COUNT] = {"succeeded", "failed", "dropped"};
    return names[outcome];
}

const char *refusal_name(enum refusal refusal) {
    static const char *const names[REFUSAL_COUNT] = {"auth", "rate_limit", "limit"};
    return names[refusal];
}

const char *fanout_outcome_name(enum fanout_outcome outcome) {
    static const char *const names[FANOUT_OUTCOME_COUNT] = {"complete", "degraded", "failed"};
    return names[outcome];
}
