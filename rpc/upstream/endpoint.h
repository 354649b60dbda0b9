/* One server of an upstream: its address, connection settings and health. Any thread may use an
 * endpoint. It survives any reload that does not change it. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/resolver.h"
#include "rpc/upstream/endpoint_stats.h"
#include "rpc/upstream/settings.h"

#include <pthread.h>
#include <stdatomic.h>

enum { CAUSE_SIZE = 160 };
enum { MAX_ADDRESSES_TRIED = 16 }; /* How many addresses of one name a connection tries. */

/* Set by the control thread. Each loop adds its own observations, in subchannel_health. */
enum health_status {
    HEALTH_STATUS_HEALTHY,
    HEALTH_STATUS_UNKNOWN, /* The first health check has not finished. */
    HEALTH_STATUS_UNHEALTHY,
};

/* The creator embeds this, and sets the fields down to `free` before sharing it. */
struct endpoint {
    struct address address; /* Unused with a `host`. Empty for an endpoint missing from DNS. */
    struct host *host;      /* A reference, or NULL. */
    uint16_t port;
    struct connection_settings settings;
    struct endpoint_stats *stats;            /* A reference. */
    bool needs_slot;                         /* Calls must pass admission control. */
    void (*free)(struct endpoint *endpoint); /* Runs on any thread, after the last release. */

    const char *name;        /* As written in the configuration, or the discovered address. */
    const char *shard;       /* NULL unless the upstream names its shards. */
    const char *group_label; /* As in "upstream search", or "upstream search: shard a". */
    char *label;             /* As in "upstream search: 10.0.0.1:9001". Begins as `group_label`. */

    /* How many loops have calls on the endpoint, await its answer to a ping, or have ejected it. */
    atomic_int busy_loops, silent_loops, ejected_loops;

    /* The rest is private. */
    atomic_size_t references;
    _Atomic enum health_status health_status;
    struct {
        pthread_mutex_t lock;
        char unhealthy_cause[CAUSE_SIZE], unreachable_cause[CAUSE_SIZE];
        size_t unreachable_loops;
    } shared; /* Guarded by `lock`. */
};

/* Zeroes the endpoint and copies the names. `shard` may be NULL. The caller owns the only
 * reference. */
MUST_USE bool endpoint_init(struct endpoint *endpoint, const char *upstream_name, const char *shard,
                            const char *name);

/* True for a placeholder that stands for a server whose address is unknown or ambiguous. */
static inline bool endpoint_is_missing(const struct endpoint *endpoint) {
    return !endpoint->host && endpoint->address.length == 0;
}

/* Each name may be NULL. */
static inline bool shard_names_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

struct endpoint *endpoint_retain(struct endpoint *endpoint);
/* Accepts NULL. */
void endpoint_release(struct endpoint *endpoint);

/* Returns true if anything changed. Every loop must then call channel_pool_refresh. */
bool endpoint_set_health_status(struct endpoint *endpoint, enum health_status status,
                                const char *cause);
/* Writes `cause` only if the endpoint is unhealthy. `cause` may be NULL. */
enum health_status endpoint_health_status(struct endpoint *endpoint, char cause[CAUSE_SIZE]);

/* For subchannels. Returns true if this loop is the first to report the state, or the last to
 * clear it. `cause` may be NULL. */
bool endpoint_note_unreachable(struct endpoint *endpoint, bool is_unreachable, const char *cause);

/* The worst state that any thread reports for an endpoint, as shown to the operator. */
struct endpoint_health {
    enum { ENDPOINT_UP, ENDPOINT_EJECTED, ENDPOINT_DOWN } state;
    char cause[CAUSE_SIZE];
};

struct endpoint_health endpoint_health(struct endpoint *endpoint);

/* Builds a request from the gateway itself: a gRPC call, or a GET for an HTTP endpoint. The result
 * and the cleanup are as for request_init. */
MUST_USE struct status endpoint_request_init(struct request *request,
                                             const struct endpoint *endpoint, struct text path,
                                             struct loop *loop);
