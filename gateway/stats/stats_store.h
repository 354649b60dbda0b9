/* What one configuration's routes have done. There is an account for each `match`, which the next
 * configuration inherits, and in it a page for each reactor, which only that reactor writes. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/base/counter.h"

/* The account of the calls that no route took. No `match` can be spelled so. */
#define UNROUTED "unrouted"

enum fanout_outcome { FANOUT_COMPLETE, FANOUT_DEGRADED, FANOUT_FAILED, FANOUT_OUTCOME_COUNT };

struct route_stats_shard {
    struct counter started;
    struct counter codes[RPC_CODE_COUNT];
    struct histogram duration;
    struct counter fanouts[FANOUT_OUTCOME_COUNT];
    struct counter retries, hedges;
};

struct stats_store;

/* For the control thread. Borrows `config`. The first ledger, with no `previous`, fixes the
 * number of reactors. NULL when memory runs out. */
struct stats_store *stats_store_new(const struct config *config,
                                    const struct stats_store *previous);
/* On any thread. Accepts NULL. */
void stats_store_free(struct stats_store *stats);

/* For any thread. `route` is one of the configuration's, or NULL for the unrouted. */
struct route_stats_shard *stats_store_shard(const struct stats_store *stats,
                                            const struct route_config *route, size_t reactor);

/* The routes that share a `match`, in the file's order. */
struct stats_route {
    const struct route_config *config;
    const struct stats_route *next;
};

/* An account, with its pages added up. */
struct route_totals {
    struct route_stats_shard sum;
    const char *match;
    const struct stats_route *routes; /* NULL for the unrouted. */
    uint64_t calls, in_flight;
    bool fans_out;
};

/* Returns the totals of every `match`, allocated in `arena`, or NULL when memory runs out. They are
 * in the configuration's order, and UNROUTED is always last. */
struct route_totals *stats_store_read(const struct stats_store *stats, struct arena *arena,
                                      size_t *count);

/* As in "degraded". */
const char *fanout_outcome_name(enum fanout_outcome outcome);
