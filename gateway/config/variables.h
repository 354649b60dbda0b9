/* Expands environment variables in the configuration's values. */
#pragma once

#include "gateway/config/loader.h"

/* Expands ${NAME} and ${NAME:-default} into the arena. Returns NULL after reporting an error. */
const char *expand_variables(struct loader *loader, const char *text, unsigned line);
