/* Calls to remote workers that must hold a device slot. Such a call queues at the device of every
 * endpoint that could serve it, and is bound to an endpoint only when it gets a slot. */
#pragma once

#include "engine/device.h"
#include "rpc/upstream/forward.h"

/* Which device each endpoint of an upstream uses. Immutable, and shared by all reactors. */
struct seat {
    struct device *device; /* NULL if the endpoint needs no slot. */
    size_t place;          /* The index of the first endpoint with this device. */
};

/* Sets each `place` from the devices. */
void seats_index(struct seat *seats, size_t count);

struct slot_gate {
    struct gate gate;
    const struct seat *seats; /* One for each endpoint. */
    enum priority priority;
};

/* Borrows `seats`. The gate must outlive the calls through it, held ones too. */
struct slot_gate slot_gate_of(const struct seat *seats, enum priority priority);
