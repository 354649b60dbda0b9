/* The engine's devices for a stage: one small CPU, which needs no library and starts at once. */
#pragma once

#include "engine/devices/driver.h"

/* For engine_new. */
const struct driver *const *plain_drivers(void);
