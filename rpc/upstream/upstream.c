#include "rpc/upstream/upstream.h"

#include <stdlib.h>

/* least_request compares this many, so that its cost does not grow with the upstream. */
enum { CANDIDATES = 8 };

/* FNV-1a. It has no seed: every reactor of every gateway must map a key to the same endpoint. */
static uint64_t hash_text(struct text text) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (unsigned char)text.data[i]) * 0x100000001b3U;
    return hash;
}

/* SplitMix64's finaliser: each input bit flips about half of the output. */
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

struct upstream *upstream_new(struct loop *loop, const struct upstream_settings *settings) {
    struct upstream *upstream = malloc(sizeof *upstream);
    if (!upstream)
        return NULL;
    size_t count = settings->endpoint_count;
    *upstream = (struct upstream){.settings = settings,
                                  .loop = loop,
                                  .endpoints = calloc(count, sizeof(struct endpoint)),
                                  .name_hashes = calloc(count, sizeof(uint64_t))};
    for (size_t i = 0; i < count; i++) {
        if (!upstream->endpoints || !upstream->name_hashes ||
            !endpoint_init(&upstream->endpoints[i], loop, settings, i, &upstream->watches)) {
            upstream_free(upstream);
            return NULL;
        }
        upstream->name_hashes[i] = scramble(hash_text(text_of(settings->endpoints[i].name)));
        upstream->endpoint_count++;
    }
    return upstream;
}

void upstream_close(struct upstream *upstream) {
    for (size_t i = 0; i < upstream->endpoint_count; i++)
        endpoint_close(&upstream->endpoints[i]);
}

void upstream_free(struct upstream *upstream) {
    if (!upstream)
        return;
    for (size_t i = 0; i < upstream->endpoint_count; i++)
        endpoint_fini(&upstream->endpoints[i]);
    free(upstream->endpoints);
    free(upstream->name_hashes);
    free(upstream);
}

void upstream_on_resolved(struct upstream *upstream) {
    for (size_t i = 0; i < upstream->endpoint_count; i++)
        endpoint_on_resolved(&upstream->endpoints[i]);
}

/* Rendezvous hashing: when an endpoint goes, only its own keys move. */
static struct endpoint *pick_by_key(struct upstream *upstream, struct text key) {
    struct endpoint *best = NULL;
    uint64_t best_weight = 0, key_hash = hash_text(key);
    for (size_t i = 0; i < upstream->endpoint_count; i++) {
        uint64_t weight = scramble(key_hash ^ upstream->name_hashes[i]);
        if (!upstream->endpoints[i].is_down && (!best || weight > best_weight)) {
            best = &upstream->endpoints[i];
            best_weight = weight;
        }
    }
    return best;
}

/* The least busy of the next few in turn. With one candidate, that is round robin. */
static struct endpoint *pick_in_turn(struct upstream *upstream, size_t candidates) {
    struct endpoint *best = NULL;
    size_t count = upstream->endpoint_count;
    for (size_t i = 0, index = upstream->cursor; i < count && candidates; i++, index++) {
        struct endpoint *endpoint = &upstream->endpoints[index < count ? index : index - count];
        if (endpoint->is_down)
            continue;
        candidates--;
        if (!best || endpoint->call_count < best->call_count)
            best = endpoint;
    }
    if (best)
        upstream->cursor = best->index + 1;
    return best;
}

static struct text hash_key(const struct upstream *upstream, const struct request *request) {
    return upstream->settings->balance == BALANCE_HASH
               ? headers_find(&request->headers, upstream->settings->hash_header)
               : (struct text){0};
}

struct endpoint *upstream_pick(struct upstream *upstream, const struct request *request,
                               bool was_refused) {
    struct text key = hash_key(upstream, request);
    if (key.data)
        return pick_by_key(upstream, key);
    bool ignores_load = was_refused || upstream->settings->balance == BALANCE_ROUND_ROBIN;
    return pick_in_turn(upstream, ignores_load ? 1 : CANDIDATES);
}

bool upstream_is_sticky(const struct upstream *upstream, const struct request *request) {
    return hash_key(upstream, request).data != NULL;
}
