/* Counters for each route name, kept across reloads. Each reactor writes only its own shard. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/base/counter.h"

enum fanout_outcome { FANOUT_COMPLETE, FANOUT_DEGRADED, FANOUT_FAILED, FANOUT_OUTCOME_COUNT };

enum mirror_outcome { MIRROR_SUCCEEDED, MIRROR_FAILED, MIRROR_DROPPED, MIRROR_OUTCOME_COUNT };
/* Why the gateway itself refused a call. A limit is a queue's length or a size. */
enum refusal { REFUSED_BY_AUTH, REFUSED_BY_RATE, REFUSED_BY_LIMIT, REFUSAL_COUNT };

struct route_stats_shard {
    struct counter started;
    struct counter codes[RPC_CODE_COUNT];
    struct histogram duration;
    struct counter refusals[REFUSAL_COUNT], mirrors[MIRROR_OUTCOME_COUNT];
    struct counter fanouts[FANOUT_OUTCOME_COUNT];
    struct counter retries, hedges;
};

struct stats_store;

/* Control thread only. Borrows `config`, and shares counters with `previous`. The first store has
 * no `previous`, and fixes the number of reactors. Returns NULL when memory runs out. */
struct stats_store *stats_store_new(const struct config *config,
                                    const struct stats_store *previous);
/* Any thread may call it. Accepts NULL. */
void stats_store_free(struct stats_store *stats);

/* Any thread may call it. `route` is in the store's configuration, or is NULL for UNROUTED. */
struct route_stats_shard *stats_store_shard(const struct stats_store *stats,
                                            const struct route_config *route, size_t reactor);

/* A list of the routes that share a name, in the configuration's order. */
struct stats_route {
    const struct route_config *config;
    const struct stats_route *next;
};

/* The counters of one name, summed over all reactors. */
struct route_totals {
    struct route_stats_shard sum;
    const char *name;
    const struct stats_route *routes; /* NULL for UNROUTED. */
    uint64_t calls, in_flight;
    bool fans_out, has_mirror;
};

/* Returns the totals of every name, allocated in `arena`, or NULL when memory runs out. They are
 * in the configuration's order, and UNROUTED is always last. */
struct route_totals *stats_store_read(const struct stats_store *stats, struct arena *arena,
                                      size_t *count);

/* These return a label, such as "degraded". */
const char *mirror_outcome_name(enum mirror_outcome outcome);
const char *refusal_name(enum refusal refusal);
const char *fanout_outcome_name(enum fanout_outcome outcome);
