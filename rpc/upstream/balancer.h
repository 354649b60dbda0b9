/* Chooses the endpoint for a call. */
#pragma once

#include "rpc/upstream/trail.h"
#include "rpc/upstream/upstream.h"

/* For a lineup's entries. */
uint64_t balancer_hash_name(const char *name);

/* The choice among the endpoints that are not down, or NULL. It is a shunned one only if they all
 * are. A call that `was_refused` goes to the next in turn, since one that refuses calls always
 * looks idle. */
struct endpoint *balancer_pick(struct upstream *upstream, const struct request *request,
                               bool was_refused);

/* The choice for a retry or a hedge: neither shunned nor on the trail; or NULL. It takes no turn,
 * or an endpoint that fails every call would be next in turn for every call. */
struct endpoint *balancer_pick_other(struct upstream *upstream, const struct request *request,
                                     const struct trail *trail);

/* Makes the next endpoint in turn miss that turn. */
void balancer_skip_turn(struct upstream *upstream);

/* Makes it that endpoint's turn again. */
void balancer_repeat_turn(struct endpoint *endpoint);

/* What ties the request to an endpoint, or absent text. */
struct text balancer_hash_key(const struct upstream *upstream, const struct request *request);

/* Whether the request is tied to that choice, so that no other endpoint will do. */
bool balancer_is_sticky(const struct upstream *upstream, const struct request *request);
