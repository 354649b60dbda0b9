/* Chooses the endpoint for a call. */
#pragma once

#include "rpc/upstream/channel.h"
#include "rpc/upstream/tried_endpoints.h"

/* For a lineup's entries. */
uint64_t balancer_hash_name(const char *name);

/* The choice among the endpoints that are not down, or NULL. It is a shunned one only if they all
 * are. A call that `was_refused` goes to the next in turn, since one that refuses calls always
 * looks idle. */
struct subchannel *balancer_pick(struct channel *channel, const struct request *request,
                                 bool was_refused);

/* The choice for a retry or a hedge: neither shunned nor on the trail; or NULL. It takes no turn,
 * or an endpoint that fails every call would be next in turn for every call. */
struct subchannel *balancer_pick_other(struct channel *channel, const struct request *request,
                                       const struct tried_endpoints *tried);

/* Makes the next endpoint in turn miss that turn. */
void balancer_skip_turn(struct channel *channel);

/* Makes it that endpoint's turn again. */
void balancer_repeat_turn(struct subchannel *subchannel);

/* What ties the request to an endpoint, or absent text. */
struct text balancer_hash_key(const struct channel *channel, const struct request *request);

/* Whether the request is tied to that choice, so that no other endpoint will do. */
bool balancer_is_sticky(const struct channel *channel, const struct request *request);
