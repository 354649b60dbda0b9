/* One generation of the configuration, as all threads share it. Immutable. A call keeps the plan
 * that it started with. */
#pragma once

#include "gateway/discovery/directory.h"
#include "gateway/routing/routes.h"
#include "gateway/schemas/catalog.h"
#include "gateway/stats/ledger.h"

struct plan {
    struct config *config;
    struct route_table routes;
    struct upstream **upstreams; /* In the configuration's order. */
    struct catalog *catalog;
    struct engine *engine; /* The process's. Its maker sets this. */
    struct ledger *ledger;

    /* The rest is private. */
    struct loop *control;
    atomic_size_t references;
    struct task disposal;
};

/* On the control thread, whose upstreams are in `fleet`. Takes `config` in any case. `previous` may
 * be NULL. The caller has the only reference. NULL when memory runs out. */
struct plan *plan_new(struct config *config, struct directory *directory,
                      struct channel_pool *channel_pool, const struct plan *previous);

/* On any thread. The last release has the control thread free it. That accepts NULL. */
struct plan *plan_retain(struct plan *plan);
void plan_release(struct plan *plan);
