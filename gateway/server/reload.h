/* Puts a configuration in force, at the start or on SIGHUP. Both functions turn the control loop
 * while they wait, so they are not for its callbacks. */
#pragma once

#include "gateway/server/state.h"

enum applied {
    APPLIED_NOTHING, /* The cause has been logged. */
    APPLIED_IN_PART, /* Memory ran out, and some upstream or device is as it was. */
    APPLIED_ALL,
};

/* Takes `config`. */
MUST_USE enum applied gateway_apply(struct gateway *gateway, struct config *config);

/* Reads the file again, reopens the access log whatever that says, and logs what came of that. */
void gateway_reload(struct gateway *gateway);
