/* A proxied call that must hold a device slot. It queues at the device of every endpoint that could
 * serve it, and is bound to an endpoint only when it gets a slot.
 *
 * The call queues once it is ready, which is when its first message has arrived. If its client is
 * silent, it may take a free slot provisionally, so that the server can speak first. Any ready call
 * preempts a provisional call, or a call whose client has stalled (rpc/call/usage.h). */
#pragma once

#include "engine/slots/device_endpoint.h"
#include "rpc/forward/forward.h"

/* Returns the admission control for a target whose endpoints came from device_endpoint_new. */
const struct admission_control *slot_admission(enum priority priority);
