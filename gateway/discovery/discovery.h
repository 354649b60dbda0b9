/* Keeps every upstream's endpoint set current, from the configuration, DNS and health checks, and
 * owns the named devices' slot queues. It outlives reloads. Only the control thread uses it. */
#pragma once

#include "engine/slots/slot_registry.h"
#include "gateway/config/config.h"

/* Zero the struct, then set its first three fields. */
struct discovery {
    struct loop *loop;
    /* Runs when an endpoint set, a health status or a DNS answer may have changed. Every channel
     * pool then needs a refresh. */
    void (*on_update)(void *argument);
    void *argument;

    struct slot_registry devices;

    /* The rest is private. */
    struct resolver *dns; /* NULL until an endpoint's address is a DNS name. */
    struct string dns_servers;
    struct list resolvers;
    /* Indexed by protocol, because an upstream that changes its protocol is a new upstream. */
    struct name_table resolvers_by_name[PROTOCOL_HTTP1 + 1];
};

/* A configuration takes effect in three steps: discovery_resolve, discovery_upstream for each
 * upstream, and discovery_apply. Only the last step changes anything that is in use. */

/* Starts resolving the endpoints' DNS names, and sets each `host`. Returns false on failure. */
MUST_USE bool discovery_resolve(struct discovery *discovery, struct config *config);
/* True once the lookup of every name that affects an endpoint set has succeeded or failed. */
bool discovery_has_dns_answers(const struct config *config);

/* Returns a reference to the upstream, creating it if it is new, or NULL if memory runs out. */
struct upstream *discovery_upstream(struct discovery *discovery,
                                    const struct upstream_config *config);

/* Applies `config` to the upstreams and devices, and drops those that it lacks. NULL drops all.
 * Borrows `config` until the next call. Returns false if memory ran out, leaving some unchanged. */
bool discovery_apply(struct discovery *discovery, const struct config *config);

/* True if no endpoint is waiting for its first health check. */
bool discovery_has_checked_health(const struct discovery *discovery);

/* Whether the DNS servers in use are the ones that `config` names. */
bool discovery_uses_resolvers_of(const struct discovery *discovery, const struct config *config);

/* Run the loop once more afterwards, so that it can finish the deferred cleanup. */
void discovery_fini(struct discovery *discovery);
