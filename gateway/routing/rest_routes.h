/* Decides whether a request is REST, and for which method. It is part of a snapshot, so it is
 * immutable and any thread may use it. */
#pragma once

#include "gateway/routing/route_table.h"
#include "rpc/codecs/rest/table.h"

struct snapshot;

struct rest_routes {
    size_t count; /* Of the routes with `rest`. Nothing else is valid if it is zero. */
    /* The least and greatest of those routes' timeouts, which may be NEVER. */
    int64_t shortest_timeout_ns, longest_timeout_ns;

    /* The rest is private. */
    size_t longest_rival; /* The longest match of a route that can take a binding's path. */
    /* Only the routes with `rest`. These are set only if one of them has conditions. */
    struct route_config *copies;
    struct route_table table;
};

/* Borrows `config`. Returns false when memory runs out. Call rest_routes_fini in either case. */
MUST_USE bool rest_routes_init(struct rest_routes *routes, const struct config *config);
void rest_routes_fini(struct rest_routes *routes);

struct rest_verdict {
    enum {
        REST_BOUND,
        REST_NOT_REST, /* The request takes the route of its own path. */
        REST_UNBOUND,  /* Nothing could serve the request but a binding, and none matches. */
    } kind;
    const struct rest_binding *binding; /* For REST_BOUND. The table owns it. */
};

/* `allowed` may be NULL, and is as in rest_search. */
struct rest_verdict rest_routes_decide(const struct snapshot *snapshot,
                                       const struct rest_table *table,
                                       const struct request *request, struct string *allowed);

/* Returns the most that a route with `rest` allows `origin`, as request.cors. */
uint8_t rest_routes_grant(const struct config *config, struct text origin);

/* True for a path such as /package.Service/Method, which is seldom a binding's. */
bool rest_path_has_package(struct text path);
