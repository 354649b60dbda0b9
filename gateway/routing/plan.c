#include "gateway/routing/plan.h"

#include <stdlib.h>

static void dispose(struct task *task) {
    struct plan *plan = CONTAINER_OF(task, struct plan, disposal);
    catalog_free(plan->catalog);
    for (size_t i = 0; plan->upstreams && i < plan->config->upstreams.count; i++)
        upstream_release(plan->upstreams[i]);
    free(plan->upstreams);
    ledger_free(plan->ledger);
    route_table_fini(&plan->routes);
    config_free(plan->config);
    free(plan);
}

static bool find_upstreams(struct plan *plan, struct directory *directory) {
    const struct config *config = plan->config;
    plan->upstreams = calloc(config->upstreams.count + 1, sizeof(void *));
    for (size_t i = 0; plan->upstreams && i < config->upstreams.count; i++)
        if (!(plan->upstreams[i] = directory_upstream(directory, &config->upstreams.at[i])))
            return false;
    return plan->upstreams != NULL;
}

struct plan *plan_new(struct config *config, struct directory *directory,
                      struct channel_pool *channel_pool, const struct plan *previous) {
    struct plan *plan = malloc(sizeof *plan);
    if (!plan) {
        config_free(config);
        return NULL;
    }
    *plan = (struct plan){
        .config = config, .control = channel_pool->loop, .references = 1, .disposal.run = dispose};
    plan->ledger = ledger_new(config, previous ? previous->ledger : NULL);
    if (plan->ledger && route_table_init(&plan->routes, config->routes.at, config->routes.count) &&
        find_upstreams(plan, directory))
        plan->catalog =
            catalog_new(channel_pool, config, plan->upstreams, previous ? previous->catalog : NULL);
    if (plan->catalog)
        return plan;
    plan_release(plan);
    return NULL;
}

struct plan *plan_retain(struct plan *plan) {
    atomic_fetch_add(&plan->references, 1);
    return plan;
}

/* By mail, which comes behind whatever its calls have asked of the catalog. */
void plan_release(struct plan *plan) {
    if (plan && atomic_fetch_sub(&plan->references, 1) == 1)
        loop_post(plan->control, &plan->disposal);
}
