#include "gateway/routing/rest_routes.h"

#include "gateway/filters/cors.h"
#include "gateway/routing/snapshot.h"
#include "rpc/call/path.h"
#include "rpc/codecs/rest/codec.h"

#include <ctype.h>
#include <stdlib.h>

static bool takes_plain_http(const struct config *config, const struct route_config *route) {
    return route->upstream == LOCAL_UPSTREAM ||
           config->upstreams.at[route->upstream].connections.protocol != PROTOCOL_GRPC;
}

/* A guarded route counts, so that `auth` on a REST path is never silently ignored. */
static bool is_rival(const struct config *config, const struct route_config *route) {
    return takes_plain_http(config, route) || route_has_auth(route);
}

bool rest_routes_init(struct rest_routes *routes, const struct config *config) {
    *routes = (struct rest_routes){0};
    bool has_conditions = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        int64_t timeout_ns = route->timeout_ns ? route->timeout_ns : NEVER;
        if (is_rival(config, route))
            routes->longest_rival = size_max(routes->longest_rival, strlen(route->match));
        if (!route->serves_rest)
            continue;
        if (!routes->count++ || timeout_ns < routes->shortest_timeout_ns)
            routes->shortest_timeout_ns = timeout_ns;
        routes->longest_timeout_ns = time_max(routes->longest_timeout_ns, timeout_ns);
        has_conditions |= route_condition_count(route) > 0;
    }
    if (!has_conditions)
        return true;
    struct route_config *copy = routes->copies = calloc(routes->count, sizeof *copy);
    for (size_t i = 0; copy && i < config->routes.count; i++)
        if (config->routes.at[i].serves_rest)
            *copy++ = config->routes.at[i];
    return copy && route_table_init(&routes->table, routes->copies, routes->count);
}

void rest_routes_fini(struct rest_routes *routes) {
    route_table_fini(&routes->table);
    free(routes->copies);
}

uint8_t rest_routes_grant(const struct config *config, struct text origin) {
    enum cors_grant most = CORS_OFF;
    for (size_t i = 0; origin.data && i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        enum cors_grant grant = route->serves_rest ? cors_find_grant(route, origin) : CORS_OFF;
        most = grant > most ? grant : most;
    }
    return (uint8_t)most;
}

bool rest_path_has_package(struct text path) {
    struct text method = text_after(path, size_min(1, path.length));
    struct text service = text_split(&method, '/');
    return memchr(service.data, '.', service.length) && method.length &&
           isupper((unsigned char)method.data[0]) && path_has_method_form(path);
}

struct search {
    struct rest_search base;
    const struct rest_routes *routes;
    const struct request *request;
};

/* The fields are not known yet, so a route that goes by them hides no other. */
static bool may_decide(const struct route_config *route, void *upstream) {
    return !route->fields.count || route->upstream == *(size_t *)upstream;
}

/* Whether a route with `rest` offers the binding to this request's host and headers. */
static bool is_offered(const struct rest_search *base, const struct rest_binding *binding) {
    const struct search *search = CONTAINER_OF(base, const struct search, base);
    struct request call = *search->request;
    call.path = binding->method->path;
    size_t upstream = binding->owner.upstream;
    const struct route_config *route =
        route_table_find_if(&search->routes->table, &call, may_decide, &upstream);
    return route && route->upstream == upstream;
}

static const struct rest_binding *find_binding(const struct rest_routes *routes,
                                               const struct rest_table *table,
                                               const struct request *request,
                                               struct string *allowed) {
    struct search search = {
        {rest_method_to_match(request), request->path, routes->copies ? is_offered : NULL, allowed},
        routes,
        request};
    const struct rest_binding *binding = rest_table_find(table, &search.base);
    if (binding || !routes->copies || search.base.http_method.data == request->method.data)
        return binding;
    search.base.accepts =
        NULL; /* A preflight lacks the headers of the request that it announces. */
    return rest_table_find(table, &search.base);
}

/* Whether the path could be a gRPC method's. Most paths such as /api/users are not. */
static bool looks_like_method(struct text path) {
    const char *slash = path.length ? memrchr(path.data, '/', path.length) : NULL;
    for (const char *at = path.data; slash && at <= slash && at + 1 < path.data + path.length; at++)
        if (isupper((unsigned char)at[1]))
            return path_has_method_form(path);
    return false;
}

/* As between two routes, the longer match wins. Nor does a template such as /{a}/{b} take a
 * method's own path. */
static bool yields(const struct snapshot *snapshot, const struct rest_binding *binding,
                   const struct request *request) {
    size_t length = binding->path.prefix_length;
    if (length == 1 && rest_path_has_package(request->path))
        return true;
    if (length >= request->path.length || length >= snapshot->rest.longest_rival)
        return false;
    const struct route_config *route = route_table_find(&snapshot->route_table, request);
    return route && is_rival(snapshot->config, route) && strlen(route->match) > length;
}

struct rest_verdict rest_routes_decide(const struct snapshot *snapshot,
                                       const struct rest_table *table,
                                       const struct request *request, struct string *allowed) {
    const struct rest_binding *binding = find_binding(&snapshot->rest, table, request, allowed);
    if (binding && !yields(snapshot, binding, request))
        return (struct rest_verdict){REST_BOUND, binding};
    if (binding || looks_like_method(request->path))
        return (struct rest_verdict){REST_NOT_REST, NULL};
    const struct route_config *route = route_table_find(&snapshot->route_table, request);
    bool has_route = route && takes_plain_http(snapshot->config, route);
    return (struct rest_verdict){has_route ? REST_NOT_REST : REST_UNBOUND, NULL};
}
