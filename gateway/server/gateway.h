/* Runs the gateway. The calling thread becomes the control thread: it accepts clients, assigns them
 * to reactors, runs discovery, fetches schemas and handles signals. */
#pragma once

#include "gateway/config/config.h"

/* Takes `config` and serves until stopped. Returns false, after logging why, if it cannot start.
 * `arguments` are main's, with which an upgrade starts the new process. */
MUST_USE bool gateway_run(struct config *config, char **arguments);
