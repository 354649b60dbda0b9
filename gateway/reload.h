/* Puts a configuration in force, at the start or on SIGHUP. Both functions turn the control loop
 * while they wait, so they are not for its callbacks. */
#pragma once

#include "gateway/gateway.h"

/* Takes `config`. False after logging a failure, and then nothing has changed. */
MUST_USE bool gateway_apply(struct gateway *gateway, struct config *config);

/* Reads the file again, reopens the access log whatever that says, and logs what came of that. */
void gateway_reload(struct gateway *gateway);
