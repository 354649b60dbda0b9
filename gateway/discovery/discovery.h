/* The control thread's book of upstreams and devices. It outlives reloads: it resolves names, keeps
 * each cluster's roster, and has health checked. */
#pragma once

#include "engine/slots/slot_registry.h"
#include "gateway/config/config.h"
#include "rpc/upstream/upstream.h"

/* Zero it, then set the first three fields. */
struct discovery {
    struct loop *loop;
    /* There is news of a roster, a verdict or a name: every fleet needs a refresh. */
    void (*on_news)(void *argument);
    void *argument;

    struct slot_registry devices;

    /* The rest is private. */
    struct resolver *resolver; /* NULL until an endpoint has a name. */
    struct string servers;
    struct list resolvers;
    /* By protocol, since an upstream that changes its protocol is a new one. */
    struct name_table resolvers_by_name[PROTOCOL_HTTP1 + 1];
};

/* A configuration comes into force in three steps. Only the last changes what is in use. */

/* Starts to resolve its names, and sets each endpoint's `host`. False on failure. */
MUST_USE bool discovery_resolve(struct discovery *discovery, struct config *config);
/* Whether DNS has had its say, good or bad, on every name that decides how many endpoints an
 * upstream has. */
bool discovery_has_discovered(const struct config *config);

/* A reference to the cluster for an upstream. NULL when memory runs out. */
struct upstream *discovery_upstream(struct discovery *discovery,
                                    const struct upstream_config *config);

/* Brings clusters and devices into line, and stops looking after those that `config` lacks. It is
 * borrowed until the next settling. It is NULL to stop looking after all. False if memory ran
 * out, and some are as they were. */
bool discovery_settle(struct discovery *discovery, const struct config *config);

/* Whether the DNS servers in use are the ones that `config` names. */
bool discovery_uses_resolvers_of(const struct discovery *discovery, const struct config *config);

/* Let the loop turn afterwards. */
void discovery_fini(struct discovery *discovery);
