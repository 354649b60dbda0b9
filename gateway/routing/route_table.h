/* Finds the route for a request. Immutable; any thread may use it. */
#pragma once

#include "gateway/config/config.h"

struct route_entry;

struct route_table {
    /* Each is sorted by match, then in order of precedence. */
    struct route_entry *entries;
    struct route_entry *normalized; /* With normalized matches. NULL unless `has_auth`. */
    size_t count, longest_match;
    bool has_auth;                     /* On any route. */
    bool has_hosts, has_guarded_hosts; /* Some route has a `host`; some route with `auth` does. */
    struct arena arena;
};

/* Borrows the routes. It must be finished even if it fails. */
MUST_USE bool route_table_init(struct route_table *table, const struct route_config *routes,
                               size_t count);
void route_table_fini(struct route_table *table);

/* The longest match wins, then the most conditions, then the first in the file. NULL if none. */
const struct route_config *route_table_find(const struct route_table *table,
                                            const struct request *request);

/* Refuses a request that was given `route`, if a backend may read its path, host or headers as
 * those of another route that has `auth`. Only for a table that `has_auth`. */
MUST_USE struct status route_table_check_ambiguity(const struct route_table *table,
                                                   const struct route_config *route,
                                                   const struct request *request);
