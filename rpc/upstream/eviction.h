/* Applies the rule of rpc/call/usage.h to an endpoint's connections and streams: while a call that
 * is ready waits for one, a stalled call gives way. Private to rpc/upstream/.
 *
 * Descriptors belong to the whole process. So an endpoint that lacks them says so to all loops, and
 * the endpoints with the most idle or stalled HTTP/1.1 connections close some. */
#pragma once

#include "rpc/upstream/subchannel.h"

/* Calls are waiting, and cannot count on a new connection. */
void eviction_note_wait(struct subchannel *subchannel);
/* It has an HTTP/1.1 connection, whose descriptor another endpoint may come to need. */
void eviction_schedule_check(struct subchannel *subchannel);

/* Whether a ready call on any loop has just lacked a descriptor. */
bool eviction_lacks_descriptors(struct loop *loop);

/* For the pool's `review` timer. */
void eviction_check(struct timer *timer);
