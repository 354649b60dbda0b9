#include "rpc/upstream/balancer.h"

/* least_request compares this many, so that its cost does not grow with the upstream. */
enum { CANDIDATES = 8 };

/* SplitMix64's finaliser: each input bit flips about half of the output. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

uint64_t balancer_hash_name(const char *name) {
    return scramble(text_hash(text_of(name)));
}

struct filter {
    bool is_last_resort;
    const struct trail *trail; /* Or NULL. */
};

static bool passes(const struct endpoint *endpoint, struct filter filter) {
    return endpoint_will_do(endpoint, filter.is_last_resort) && !trail_has(filter.trail, endpoint);
}

/* As another loop may have found, before this one has a call stuck there too. */
static bool is_silent(const struct endpoint *endpoint, struct filter filter) {
    return !filter.is_last_resort &&
           atomic_load_explicit(&endpoint->backend->silent_loops, memory_order_relaxed);
}

/* Rendezvous hashing: when an endpoint goes, only its own keys move. */
static struct endpoint *pick_by_key(const struct lineup *lineup, struct text key,
                                    struct filter filter) {
    struct endpoint *best = NULL;
    uint64_t best_weight = 0, key_hash = text_hash(key);
    for (size_t i = 0; i < lineup->count; i++) {
        uint64_t weight = scramble(key_hash ^ lineup->entries[i].name_hash);
        if ((!best || weight > best_weight) && passes(lineup_at(lineup, i), filter) &&
            !is_silent(lineup_at(lineup, i), filter)) {
            best = lineup_at(lineup, i);
            best_weight = weight;
        }
    }
    return best;
}

/* This loop's calls, and one for each other loop that has any. */
static size_t load_of(const struct endpoint *endpoint) {
    int loops = atomic_load_explicit(&endpoint->backend->busy_loops, memory_order_relaxed);
    return endpoint->call_count + (size_t)loops - (endpoint->call_count > 0);
}

/* An endpoint that is failing gets its turn and no more; under load, every other turn. */
static bool has_had_its_share(const struct upstream *upstream, const struct endpoint *endpoint) {
    size_t gap = upstream->lineup->count * (upstream->busy_endpoints ? 2 : 1);
    return endpoint_is_failing(endpoint) && upstream->picks + 1 - endpoint->last_pick < gap;
}

/* The least busy of the next few in turn. With one candidate, that is round robin. */
static struct endpoint *pick_in_turn(struct upstream *upstream, size_t candidates,
                                     struct filter filter) {
    const struct lineup *lineup = upstream->lineup;
    struct endpoint *best = NULL;
    size_t count = lineup->count, least = SIZE_MAX;
    for (size_t i = 0, index = upstream->cursor; i < count && candidates && least; i++, index++) {
        struct endpoint *endpoint = lineup_at(lineup, index < count ? index : index - count);
        if (!passes(endpoint, filter))
            continue;
        size_t penalty = has_had_its_share(upstream, endpoint) ? SIZE_MAX / 2 : 0;
        /* Only one that might win is worth a look at what other loops say of it. */
        if (penalty + endpoint->call_count < least) {
            if (is_silent(endpoint, filter))
                continue;
            size_t load = penalty + load_of(endpoint);
            best = load < least ? endpoint : best;
            least = size_min(load, least);
        }
        candidates--;
    }
    if (best && !filter.trail) {
        upstream->cursor = best->index + 1;
        best->last_pick = ++upstream->picks;
    }
    return best;
}

struct text balancer_hash_key(const struct upstream *upstream, const struct request *request) {
    const struct balance_settings *balance = &upstream->lineup->roster->balance;
    return balance->kind == BALANCE_HASH ? headers_find(&request->headers, balance->hash_header)
                                         : (struct text){0};
}

static struct endpoint *pick(struct upstream *upstream, const struct request *request,
                             bool was_refused, struct filter filter) {
    struct text key = balancer_hash_key(upstream, request);
    bool ignores_load =
        was_refused || upstream->lineup->roster->balance.kind == BALANCE_ROUND_ROBIN;
    return key.data ? pick_by_key(upstream->lineup, key, filter)
                    : pick_in_turn(upstream, ignores_load ? 1 : CANDIDATES, filter);
}

struct endpoint *balancer_pick(struct upstream *upstream, const struct request *request,
                               bool was_refused) {
    if (!upstream->has_started && request->usage) {
        upstream->has_started = true;
        upstream->cursor = upstream->cluster->next_start++ % upstream->lineup->count;
    }
    struct endpoint *choice = pick(upstream, request, was_refused, (struct filter){0});
    return choice ? choice
                  : pick(upstream, request, was_refused, (struct filter){.is_last_resort = true});
}

struct endpoint *balancer_pick_other(struct upstream *upstream, const struct request *request,
                                     const struct trail *trail) {
    return pick(upstream, request, false, (struct filter){.trail = trail});
}

void balancer_skip_turn(struct upstream *upstream) {
    upstream->cursor = (upstream->cursor + 1) % upstream->lineup->count;
}

void balancer_repeat_turn(struct endpoint *endpoint) {
    if (endpoint->is_removed)
        return;
    endpoint->upstream->cursor = endpoint->index;
    endpoint->last_pick = 0;
}

bool balancer_is_sticky(const struct upstream *upstream, const struct request *request) {
    return balancer_hash_key(upstream, request).data != NULL;
}
