/* Shares device slots among a process and the older ones that are still draining, so that together
 * they never run more calls on a device than it has slots.
 *
 * The ledger is shared memory in which each process lists the slots that it holds and wants, by
 * device name. Every few milliseconds the control thread reads it and sets each slot queue's quota.
 * Older processes are served first, because their calls came first. A process that dies loses its
 * file lock, and so its slots. The call path never touches the ledger. */
#pragma once

#include "engine/engine.h"
#include "rpc/loop/loop.h"

/* The owner zeroes the struct and sets the first two fields. Only the control thread uses it. */
struct slot_ledger {
    struct loop *loop;
    struct engine *engine;
    bool is_draining;      /* Set by the owner: claim only the slots that calls need now. */
    bool awaits_successor; /* Set by the owner: stay in the ledger even when alone. */
    int fd;                /* For a successor to inherit. Valid while the ledger is open. */

    /* The rest is private. */
    struct ledger_member *members, *own; /* NULL while the ledger is closed. */
    int64_t joined_ns;
    struct timer update;
};

/* Starts a ledger, unless this process is in one. It closes by itself once the process is alone.
 * Returns false on failure, with the cause in errno. */
MUST_USE bool slot_ledger_open(struct slot_ledger *ledger);
/* Takes `fd`, a predecessor's ledger. Fails as slot_ledger_open does, with EUSERS if it is full. */
MUST_USE bool slot_ledger_join(struct slot_ledger *ledger, int fd);
/* True if the ledger is open, and this process may be using a slot. */
bool slot_ledger_holds_slots(const struct slot_ledger *ledger);
/* Gives up this process's claims, and lifts its quotas. Does nothing to a closed ledger. */
void slot_ledger_close(struct slot_ledger *ledger);
