/* Finds the route for a request. A table is immutable, and any thread may use it. */
#pragma once

#include "gateway/config/config.h"

struct route_table {
    /* Both arrays are sorted by match, then by precedence. */
    struct route_entry *entries;
    struct route_entry *normalized; /* With normalized matches. NULL unless `has_auth`. */
    size_t count, longest_match;
    bool has_auth;                     /* Some route is guarded: it has `auth`. */
    bool has_hosts, has_guarded_hosts; /* Some route, or some guarded route, has a `host`. */
    struct arena arena;
};

/* Borrows the routes. Returns false when memory runs out. Call route_table_fini in either case. */
MUST_USE bool route_table_init(struct route_table *table, const struct route_config *routes,
                               size_t count);
void route_table_fini(struct route_table *table);

/* Returns the route with the longest match, and among those the first by
 * route_compare_precedence. Returns NULL if none matches. It takes every `fields` condition to
 * hold. */
const struct route_config *route_table_find(const struct route_table *table,
                                            const struct request *request);
/* The same, but skips each route for which `accepts` returns false. */
const struct route_config *
route_table_find_if(const struct route_table *table, const struct request *request,
                    bool (*accepts)(const struct route_config *route, void *argument),
                    void *argument);

/* Whether a backend will find that a condition holds. */
enum certainty { NEVER_HOLDS, MAY_HOLD, ALWAYS_HOLDS };

/* Embedded by code that has read the request's fields. */
struct field_judge {
    enum certainty (*judge)(const struct field_judge *judge, const struct route_config *route);
};

/* Refuses a request that matched `route` if a backend may read its path, host, headers or fields
 * as those of another, guarded route. The table must have `has_auth`. */
MUST_USE struct status route_table_check_ambiguity(const struct route_table *table,
                                                   const struct route_config *route,
                                                   const struct request *request,
                                                   const struct field_judge *fields);
