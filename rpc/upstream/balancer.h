/* Chooses the endpoint for a call. */
#pragma once

#include "rpc/upstream/channel.h"
#include "rpc/upstream/tried_endpoints.h"

/* The choice among the endpoints that are not down, or NULL. It is a shunned one only if they all
 * are. A call that `was_refused` goes to the next in turn, since one that refuses calls always
 * looks idle. */
struct subchannel *balancer_pick(struct channel *channel, const struct request *request,
                                 bool was_refused);

/* The choice for a retry or a hedge: neither shunned nor on the trail; or NULL. It takes no turn,
 * or an endpoint that fails every call would be next in turn for every call. */
struct subchannel *balancer_pick_other(struct channel *channel, const struct request *request,
                                       const struct tried_endpoints *tried);
