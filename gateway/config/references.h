/* What one section says of another: a route's upstream, say, or an endpoint's device. */
#pragma once

#include "gateway/config/loader.h"

/* Resolves the names, and checks that what they name will do. It copes with a configuration that
 * has mistakes already, so that all of them are reported at once. */
void check_references(struct loader *loader);
