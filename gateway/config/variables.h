/* The environment's variables, in the configuration's values. */
#pragma once

#include "gateway/config/loader.h"

/* Replaces ${NAME} and ${NAME:-default}. NULL after reporting a mistake. */
const char *expand_variables(struct loader *loader, const char *text, unsigned line);
