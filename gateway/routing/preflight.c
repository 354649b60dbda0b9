#include "gateway/routing/preflight.h"

#include "gateway/filters/cors.h"
#include "rpc/codecs/cors.h"

/* Whether a request could take `route`, given the right values for the headers in `names`. */
static bool may_take(const struct route_table *table, const struct route_config *route,
                     const struct request *request, struct text names) {
    struct request announced = *request;
    announced.headers = (struct headers){0};
    for (size_t i = 0; i < route->headers.count; i++) {
        struct text name = text_of(route->headers.at[i].item.name);
        if (text_has_token(names, name))
            headers_add(&announced.headers, name, text_of(route->headers.at[i].value));
    }
    headers_add_all(&announced.headers, &request->headers);
    bool is_taken = route_table_find(table, &announced) == route;
    headers_fini(&announced.headers);
    return is_taken;
}

struct status preflight_reconsider(const struct router *router, struct request *request,
                                   struct status refusal) {
    const struct config *config = router->snapshot->config;
    struct text names = headers_find(&request->headers, TEXT("access-control-request-headers"));
    if (!names.length || !cors_preflight_method(request).data)
        return refusal;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        if (!route->origins.count || !route->headers.count || !route_covers(route, request->path) ||
            !may_take(&router->snapshot->route_table, route, request, names))
            continue;
        struct status answer = cors_admit(route, request);
        if (answer.code == RPC_OK) {
            status_fini(&refusal);
            return answer;
        }
        status_fini(&answer);
    }
    return refusal;
}
