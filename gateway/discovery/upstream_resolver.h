/* Builds one upstream's endpoint sets from the configuration and DNS, and runs its health checks.
 * It reuses each unchanged endpoint, so that connections and queues survive an update. */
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

/* Borrows `config` until upstream_resolver_configure. Returns NULL if memory runs out. */
struct upstream_resolver *upstream_resolver_new(struct resolver_context context,
                                                const struct upstream_config *config);
void upstream_resolver_free(struct upstream_resolver *resolver);

/* Borrows the new `config`. Returns false if memory ran out, leaving the endpoints unchanged. */
bool upstream_resolver_configure(struct upstream_resolver *resolver,
                                 const struct upstream_config *config);

/* Whether the endpoint's DNS answers can change the upstream's endpoint set. */
bool upstream_resolver_depends_on(const struct upstream_config *config,
                                  const struct endpoint_config *endpoint);

/* True if no endpoint is waiting for its first health check. */
bool upstream_resolver_has_checked_health(const struct upstream_resolver *resolver);

/* Call this after a DNS answer changes. It publishes a new endpoint set if one is needed. */
void upstream_resolver_refresh(struct upstream_resolver *resolver);
