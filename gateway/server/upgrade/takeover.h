/* The new process's side of an upgrade. See protocol.h. Both steps log their failures, and succeed
 * at once in a process that no upgrade started. Only the control thread calls these functions. */
#pragma once

#include "gateway/server/state.h"

struct takeover {
    int fd; /* -1 unless an upgrade started this process. */
    struct upgrade_offer *offer;
};

/* Reads and unsets an environment variable, so call it before there are other threads. */
void takeover_init(struct takeover *takeover);

/* Call it before the first configuration is applied. Lends the inherited sockets to the listeners,
 * imports the ticket keys, and joins the slot ledger. */
MUST_USE bool takeover_begin(struct takeover *takeover, struct gateway *gateway);

/* Call it after the configuration is applied. Receives the objects, and turns the control loop
 * until the old process has committed. Then starts the listeners. */
MUST_USE bool takeover_complete(struct takeover *takeover, struct gateway *gateway);

void takeover_fini(struct takeover *takeover, struct gateway *gateway);
