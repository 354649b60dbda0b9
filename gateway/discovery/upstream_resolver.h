/* The directory's page for one upstream. It makes rosters out of the configuration and DNS, and
 * keeps every backend that it can, so that connections and queues carry on. */
#pragma once

#include "engine/slots/slot_registry.h"
#include "gateway/config/config.h"

/* What an upstream resolver borrows from its owner. */
struct resolver_context {
    struct loop *loop;
    struct slot_registry *devices;
    void (*on_health_change)(void *argument);
    void *argument;
};

struct upstream_resolver {
    struct link link;
    const struct upstream_config *config;
    struct upstream *upstream;

    /* The rest is private. */
    struct resolver_context context;
    struct tracked_endpoint *entries;
    size_t count;
};

/* Borrows `config` until upstream_resolver_configure. NULL when memory runs out. */
struct upstream_resolver *upstream_resolver_new(struct resolver_context context,
                                                const struct upstream_config *config);
void upstream_resolver_free(struct upstream_resolver *resolver);

/* False if memory ran out, and it keeps its endpoints. */
bool upstream_resolver_configure(struct upstream_resolver *resolver,
                                 const struct upstream_config *config);

/* Whether the endpoint's DNS answers can change the upstream's roster. */
bool upstream_resolver_depends_on(const struct upstream_config *config,
                                  const struct endpoint_config *endpoint);

/* Catches up with the resolver: publishes a new roster, if one is called for. */
void upstream_resolver_refresh(struct upstream_resolver *resolver);
