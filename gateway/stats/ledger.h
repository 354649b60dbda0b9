/* What one configuration's routes have done. There is an account for each `match`, which the next
 * configuration inherits, and in it a page for each reactor, which only that reactor writes. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/base/counter.h"

/* The account of the calls that no route took. No `match` can be spelled so. */
#define UNROUTED "unrouted"

enum fanout_outcome { FANOUT_COMPLETE, FANOUT_DEGRADED, FANOUT_FAILED, FANOUT_OUTCOME_COUNT };

struct account_page {
    struct counter started;
    struct counter codes[RPC_CODE_COUNT];
    struct histogram duration;
    struct counter fanouts[FANOUT_OUTCOME_COUNT];
    struct counter retries, hedges;
};

struct ledger;

/* For the control thread. Borrows `config`. The first ledger, with no `previous`, fixes the
 * number of reactors. NULL when memory runs out. */
struct ledger *ledger_new(const struct config *config, const struct ledger *previous);
/* On any thread. Accepts NULL. */
void ledger_free(struct ledger *ledger);

/* For any thread. `route` is one of the configuration's, or NULL for the unrouted. */
struct account_page *ledger_page(const struct ledger *ledger, const struct route_config *route,
                                 size_t reactor);

/* The routes that share a `match`, in the file's order. */
struct ledger_route {
    const struct route_config *config;
    const struct ledger_route *next;
};

/* An account, with its pages added up. */
struct account_totals {
    struct account_page sum;
    const char *match;
    const struct ledger_route *routes; /* NULL for the unrouted. */
    uint64_t calls, in_flight;
    bool fans_out;
};

/* At least one, in the file's order, with the unrouted last. */
size_t ledger_account_count(const struct ledger *ledger);
void ledger_read(const struct ledger *ledger, size_t account, struct account_totals *out);

/* As in "degraded". */
const char *fanout_outcome_name(enum fanout_outcome outcome);
