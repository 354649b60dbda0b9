/* Finds the endpoints of one upstream that are the same server. */
#pragma once

#include "gateway/discovery/vacancies.h"

/* Sets `original` in each vacancy that repeats another. A name that shares only some of its
 * addresses with another endpoint `may_differ` from it. False when
 * memory runs out. */
MUST_USE bool duplicates_mark(const struct upstream_config *upstream, struct vacancy *vacancies,
                              size_t count);
