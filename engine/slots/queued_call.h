/* Calls to remote workers that must hold a device slot. Such a call queues at the device of every
 * endpoint that could serve it, and is bound to an endpoint only when it gets a slot.
 *
 * It queues once it is ready, which is when its first message has come. If its client is silent it
 * may take a free slot provisionally, so that a server can speak first. It gives that slot to any
 * ready call, and so does a call whose client stalls later (rpc/call/usage.h). */
#pragma once

#include "engine/slots/device_endpoint.h"
#include "rpc/forward/forward.h"

/* For a target whose backends came from device_endpoint_new. */
const struct admission_control *slot_admission(enum priority priority);
