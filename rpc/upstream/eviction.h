/* Applies the rule of rpc/call/usage.h to a subchannel's connections and streams: while a ready
 * call waits for one, a stalled call is evicted. Private to rpc/upstream/.
 *
 * File descriptors belong to the whole process. A subchannel that lacks one tells all loops, and
 * the subchannels with the most idle or stalled HTTP/1.1 connections close some. */
#pragma once

#include "rpc/upstream/subchannel.h"

/* Schedules an early check, because calls are waiting and cannot expect a new connection. */
void eviction_note_wait(struct subchannel *subchannel);
/* Schedules a regular check, for a subchannel that holds HTTP/1.1 connections or cannot connect. */
void eviction_schedule_check(struct subchannel *subchannel);

/* True if a ready call on any loop has recently lacked a file descriptor. */
bool eviction_lacks_descriptors(struct loop *loop);

/* The callback of the pool's `eviction` timer. */
void eviction_check(struct timer *timer);
