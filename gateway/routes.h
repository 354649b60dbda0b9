/* Finds the route for a request. Immutable; any thread may use it. */
#pragma once

#include "gateway/config/config.h"

struct route_table {
    const struct route_config **routes; /* By match, then in order of precedence. */
    size_t count, longest_match;
    bool has_auth; /* On any route. */
};

/* Borrows the routes. */
MUST_USE bool route_table_init(struct route_table *table, const struct route_config *routes,
                               size_t count);
void route_table_fini(struct route_table *table);

/* The longest match wins, then the most conditions, then the first in the file. NULL if none. */
const struct route_config *route_table_find(const struct route_table *table,
                                            const struct request *request);
