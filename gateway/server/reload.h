/* Applies a configuration, at startup or on SIGHUP. Both functions turn the control loop while they
 * wait, so they must not be called from that loop's callbacks. */
#pragma once

#include "gateway/server/state.h"

enum applied {
    APPLIED_NOTHING, /* The cause has been logged. */
    APPLIED_IN_PART, /* Memory ran out, and some upstream or device keeps its old settings. */
    APPLIED_ALL,
};

/* Takes `config`. */
MUST_USE enum applied gateway_apply(struct gateway *gateway, struct config *config);

/* Rereads the configuration file and logs the result. Reopens the access log even on failure. */
void gateway_reload(struct gateway *gateway);
