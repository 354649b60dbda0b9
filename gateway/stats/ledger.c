#include "gateway/stats/ledger.h"

#include "rpc/base/name_table.h"

#include <stdlib.h>

/* Shared by the ledgers of successive configurations. */
struct account {
    atomic_size_t references;
    struct {
        _Alignas(64) struct account_page page; /* So that reactors share no cache line. */
    } reactors[];
};

struct entry {
    const char *match;
    struct account *account;
    struct ledger_route *first, *last;
};

struct ledger {
    const struct config *config;
    size_t reactor_count;
    struct entry *entries;
    size_t entry_count;
    struct name_table entries_by_match;
    struct ledger_route *routes; /* In the configuration's order. */
    struct arena arena;
};

static struct entry *find_entry(const struct ledger *ledger, const char *match) {
    return ledger ? name_table_find(&ledger->entries_by_match, text_of(match)) : NULL;
}

static struct account *account_new(size_t reactor_count) {
    struct account *account;
    size_t size = sizeof *account + reactor_count * sizeof *account->reactors;
    account = aligned_alloc(_Alignof(struct account), size);
    return account ? memset(account, 0, size) : NULL;
}

/* The entry for `match`, which is made if need be. NULL when memory runs out. */
static struct entry *open_entry(struct ledger *ledger, const char *match,
                                const struct ledger *previous) {
    struct entry *entry = find_entry(ledger, match);
    if (entry)
        return entry;
    const struct entry *inherited = find_entry(previous, match);
    struct account *account = inherited ? inherited->account : account_new(ledger->reactor_count);
    if (!account)
        return NULL;
    atomic_fetch_add(&account->references, 1);
    entry = &ledger->entries[ledger->entry_count++];
    *entry = (struct entry){.match = match, .account = account};
    return name_table_add(&ledger->entries_by_match, text_of(match), entry) ? entry : NULL;
}

static bool open_entries(struct ledger *ledger, const struct ledger *previous) {
    size_t count = ledger->config->routes.count;
    ledger->entries = arena_allocate(&ledger->arena, count + 1, sizeof *ledger->entries);
    ledger->routes = arena_allocate(&ledger->arena, count + 1, sizeof *ledger->routes);
    if (!ledger->entries || !ledger->routes)
        return false;
    for (struct ledger_route *route = ledger->routes; route < ledger->routes + count; route++) {
        route->config = &ledger->config->routes.at[route - ledger->routes];
        struct entry *entry = open_entry(ledger, route->config->match, previous);
        if (!entry)
            return false;
        if (entry->last)
            entry->last->next = route;
        else
            entry->first = route;
        entry->last = route;
    }
    return open_entry(ledger, UNROUTED, previous) != NULL;
}

struct ledger *ledger_new(const struct config *config, const struct ledger *previous) {
    struct ledger *ledger = malloc(sizeof *ledger);
    if (!ledger)
        return NULL;
    *ledger = (struct ledger){
        .config = config, .reactor_count = previous ? previous->reactor_count : config->workers};
    if (open_entries(ledger, previous))
        return ledger;
    ledger_free(ledger);
    return NULL;
}

void ledger_free(struct ledger *ledger) {
    if (!ledger)
        return;
    for (size_t i = 0; i < ledger->entry_count; i++)
        if (atomic_fetch_sub(&ledger->entries[i].account->references, 1) == 1)
            free(ledger->entries[i].account);
    name_table_fini(&ledger->entries_by_match);
    arena_fini(&ledger->arena);
    free(ledger);
}

struct account_page *ledger_page(const struct ledger *ledger, const struct route_config *route,
                                 size_t reactor) {
    return &find_entry(ledger, route ? route->match : UNROUTED)->account->reactors[reactor].page;
}

size_t ledger_account_count(const struct ledger *ledger) {
    return ledger->entry_count;
}

static void add_page(struct account_totals *totals, const struct account_page *page) {
    uint64_t ended = 0;
    for (size_t code = 0; code < RPC_CODE_COUNT; code++) {
        uint64_t count = counter_read(&page->codes[code]);
        counter_add(&totals->sum.codes[code], count);
        ended += count;
    }
    uint64_t started = counter_read(&page->started); /* Relaxed, so it may be the older. */
    totals->calls += ended;
    totals->in_flight += started > ended ? started - ended : 0;
    counter_add(&totals->sum.retries, counter_read(&page->retries));
    counter_add(&totals->sum.hedges, counter_read(&page->hedges));
    histogram_add(&totals->sum.duration, &page->duration);
    for (size_t outcome = 0; outcome < FANOUT_OUTCOME_COUNT; outcome++) {
        counter_add(&totals->sum.fanouts[outcome], counter_read(&page->fanouts[outcome]));
        totals->fans_out |= counter_read(&page->fanouts[outcome]) > 0;
    }
}

void ledger_read(const struct ledger *ledger, size_t account, struct account_totals *out) {
    const struct entry *entry = &ledger->entries[account];
    *out = (struct account_totals){.match = entry->match, .routes = entry->first};
    for (size_t i = 0; i < ledger->reactor_count; i++)
        add_page(out, &entry->account->reactors[i].page);
    for (const struct ledger_route *route = entry->first; route; route = route->next)
        out->fans_out |= route->config->fanout.item.line != 0;
}

const char *fanout_outcome_name(enum fanout_outcome outcome) {
    static const char *const names[FANOUT_OUTCOME_COUNT] = {"complete", "degraded", "failed"};
    return names[outcome];
}
