/* The running process. The calling thread becomes the control thread: it accepts clients and deals
 * them to the reactors, resolves names, learns schemas, and handles signals. */
#pragma once

#include "gateway/config/config.h"

/* Serves until told to stop. False if it could not start, which it has logged. */
MUST_USE bool gateway_run(struct config *config);
