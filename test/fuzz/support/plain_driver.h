/* The fuzz targets' engine driver. It has one small CPU device, which needs no library. */
#pragma once

#include "engine/devices/driver.h"

/* Returns the list to pass to engine_new. */
const struct driver *const *plain_drivers(void);
