/* One loop's view of a cluster: an endpoint for each of its backends, and the balancer over them.
 *
 *     shared by all threads    one loop's own
 *     cluster                  upstream
 *     roster                   lineup
 *     backend                  endpoint
 */
#pragma once

#include "rpc/base/name_table.h"
#include "rpc/upstream/cluster.h"
#include "rpc/upstream/endpoint.h"
#include "rpc/upstream/retry_budget.h"

/* The endpoints at one time. Whoever goes on using one by its index must retain this. */
struct lineup {
    size_t references;
    struct roster *roster;
    size_t count;
    struct lineup_entry {
        struct endpoint *endpoint;
        uint64_t name_hash;
    } entries[];
};

static inline struct lineup *lineup_retain(struct lineup *lineup) {
    lineup->references++;
    return lineup;
}

/* Accepts NULL. */
void lineup_release(struct lineup *lineup);

static inline struct endpoint *lineup_at(const struct lineup *lineup, size_t index) {
    return lineup->entries[index].endpoint;
}

/* The first endpoint with that name, or NULL. */
struct endpoint *lineup_find(const struct lineup *lineup, struct text name);

enum { WATCH_RANKS = 3 };

/* Told when an endpoint comes back up, or is found unfit; or, with NULL, that there is a new
 * lineup. It may unlink itself, but no other watch. */
struct watch {
    struct link link;
    unsigned rank; /* The lowest are told first, and so get the endpoint's free slots. */
    void (*on_news)(struct watch *watch, struct endpoint *endpoint);
};

struct upstream {
    struct cluster *cluster;
    struct loop *loop;
    struct lineup *lineup; /* The latest. It changes only in the fleet's functions. */
    struct list watches;   /* Of struct watch. Append to join; unlink to leave. */
    struct retry_budget retry_budget;

    /* The rest is private. */
    struct fleet *fleet;
    struct link link;
    struct list endpoints; /* With those that have left the lineup, and still have calls. */
    size_t references;
    struct list suspects; /* Of struct outlier: the endpoints whose latest calls failed. */
    int busy_endpoints;   /* Those that have calls. */
    size_t cursor;
    uint64_t picks;
    bool has_started; /* Its cursor has been set apart from other loops'. */
};

/* All the upstreams of one loop. Zero it, then set the loop. */
struct fleet {
    struct loop *loop;
    struct list upstreams;
    struct name_table upstreams_by_cluster;
};

/* A reference to this loop's upstream for the cluster. NULL when memory runs out. */
struct upstream *fleet_upstream(struct fleet *fleet, struct cluster *cluster);
/* Catches up with rosters, verdicts and the resolver. False if memory ran out, and some lineup is
 * as it was. */
bool fleet_refresh(struct fleet *fleet);
/* Closes every connection and fails their calls. */
void fleet_close(struct fleet *fleet);

/* With the last reference its connections close, each once its calls are over. Accepts NULL. */
void upstream_release(struct upstream *upstream);

/* For endpoints. */
void upstream_tell_watches(struct upstream *upstream, struct endpoint *endpoint);
void upstream_forget(struct upstream *upstream, struct endpoint *endpoint);
