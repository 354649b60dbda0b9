/* One reactor's view of an upstream: its endpoints, and the balancer over them. */
#pragma once

#include "rpc/upstream/endpoint.h"

struct upstream {
    const struct upstream_settings *settings;
    struct loop *loop;
    struct endpoint *endpoints;
    size_t endpoint_count;
    struct list watches; /* Of struct watch. Append to join; unlink to leave. */

    /* The rest is private. */
    size_t cursor;
    uint64_t *name_hashes;
};

/* Borrows `settings`. NULL when memory runs out. */
struct upstream *upstream_new(struct loop *loop, const struct upstream_settings *settings);
/* Closes every connection and fails their calls. Let the loop turn before upstream_free. */
void upstream_close(struct upstream *upstream);
void upstream_free(struct upstream *upstream);

/* The resolver has news. */
void upstream_on_resolved(struct upstream *upstream);

/* The balancer's choice among the endpoints that are not down, or NULL. A call that
 * `was_refused` goes to the next in turn, since one that refuses calls always looks idle. */
struct endpoint *upstream_pick(struct upstream *upstream, const struct request *request,
                               bool was_refused);

/* Whether the balancer ties this request to its choice, so that no other endpoint will do. */
bool upstream_is_sticky(const struct upstream *upstream, const struct request *request);
