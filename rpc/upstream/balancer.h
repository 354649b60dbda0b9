/* The load balancer: picks the subchannel for a call, among the replicas of `shard`, or among all
 * the channel's subchannels if that is NULL. See channel_group. */
#pragma once

#include "rpc/upstream/channel.h"
#include "rpc/upstream/tried_endpoints.h"

/* Returns a subchannel that is not down, or NULL. A last-resort subchannel is picked only if no
 * other is up. A call that `was_refused` gets round robin, because a backend that refuses calls
 * always looks idle. */
struct subchannel *balancer_pick(struct channel *channel, struct subchannel_group *shard,
                                 const struct request *request, bool was_refused);

/* Picks for a retry or a hedge, skipping tried and last-resort subchannels. May return NULL. Does
 * not advance the round-robin position, or a failing endpoint would get every first attempt. */
struct subchannel *balancer_pick_other(struct channel *channel, struct subchannel_group *shard,
                                       const struct request *request,
                                       const struct tried_endpoints *tried);

/* Picks for a retry that has no other replica left. Returns an untried replica of `shard` that is
 * ejected or not yet checked, but only if the replicas in normal use keep failing. Otherwise NULL.
 */
struct subchannel *balancer_pick_last_resort(struct channel *channel,
                                             struct subchannel_group *shard,
                                             const struct tried_endpoints *tried);
