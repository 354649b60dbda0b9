/* A proxied call's wait for a slot, at the device of any endpoint that could serve it. Private to
 * engine/slots/. The wait belongs to the call's loop, and ends the call if it cannot queue. */
#pragma once

#include "engine/slots/device_endpoint.h"
#include "rpc/forward/forward.h"

struct slot_wait {
    struct call *call;
    struct channel *channel;
    struct subchannel *choice; /* The balancer's choice. A reference. */
    struct slot_waiter waiter;
    /* Set by the owner after slot_wait_init. Runs when the wait is over, maybe from inside
     * slot_wait_start. `queue` is NULL if the endpoint needs no slot. */
    void (*on_slot)(struct slot_wait *wait, struct subchannel *subchannel,
                    struct slot_queue *queue);

    /* The rest is private. */
    bool is_pinned, stays_in_shard, was_admitted;
    bool accepts_last_resort;
    struct tried_endpoints *tried; /* May be NULL. Borrowed until the call ends. */
    struct request_stats *stats;
    struct slot_request *request;
    int64_t queued_since_ns;
    int64_t spill_ns; /* Zero unless the call is pinned, and may yet spill. */
    struct timer spill;
    struct connectivity_watcher watcher;
};

void slot_wait_init(struct slot_wait *wait, struct call *call,
                    const struct admission_control *admission, const struct attempt *attempt);
void slot_wait_fini(struct slot_wait *wait);

/* For a call that wants no slot yet. Leaves every queue, and only watches for endpoint changes. */
void slot_wait_watch(struct slot_wait *wait);
/* Takes a slot or queues for one, replacing any earlier wait. See slot_waiter.is_provisional. */
void slot_wait_start(struct slot_wait *wait, bool is_provisional);
void slot_wait_stop(struct slot_wait *wait);
