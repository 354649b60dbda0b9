/* The old process's side of an upgrade: it starts the binary that is now on disk, and hands it the
 * listening sockets, the ticket keys and the objects. See protocol.h. It runs on the control loop,
 * which keeps accepting clients meanwhile. */
#pragma once

#include "gateway/server/listener.h"
#include "gateway/server/upgrade/object_sender.h"
#include "gateway/server/upgrade/slot_ledger.h"

/* The owner zeroes the struct and sets the first six fields, which the handover borrows. */
struct handover {
    struct loop *loop;
    struct engine *engine;
    struct listeners *listeners; /* They must not change while a handover is under way. */
    struct slot_ledger *ledger;
    char **arguments; /* As passed to main. */
    /* The process `successor` now has the listeners, and the owner must drain. */
    void (*on_replaced)(struct handover *handover, pid_t successor);

    /* The rest is private. */
    enum { HANDOVER_IDLE, HANDOVER_STARTING, HANDOVER_SENDING, HANDOVER_SENT } state;
    pid_t child;
    int fd;
    struct event *readable;
    struct timer timeout;
    struct upgrade_offer *offer;
    struct object_sender objects;
};

/* No handover may be under way. A failure, now or later, is logged and changes nothing. */
void handover_start(struct handover *handover);
/* Ends a handover that is under way, and the new process with it. */
void handover_cancel(struct handover *handover);

static inline bool handover_is_under_way(const struct handover *handover) {
    return handover->state != HANDOVER_IDLE;
}
