/* Finds the endpoints of one upstream that are the same server. */
#pragma once

#include "gateway/directory/vacancies.h"

/* Sets `original` in each vacancy that repeats another. A name that shares only some of its
 * addresses with another endpoint may or may not be that server, and becomes missing. False when
 * memory runs out. */
MUST_USE bool duplicates_mark(const struct upstream_config *upstream, struct vacancy *vacancies,
                              size_t count);
