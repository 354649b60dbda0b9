#include "gateway/config/fanout_endpoints.h"

#include "rpc/net/server_key.h"

#include <ctype.h>

/* As loader_find_or_add. Frees `key`. */
static const struct endpoint_config *find_or_add(struct loader *loader, const void *scope,
                                                 struct string *key,
                                                 struct endpoint_config *endpoint) {
    const struct endpoint_config *earlier = NULL;
    if (key->is_broken)
        loader_error(loader, endpoint->item.line, "this endpoint cannot be checked: out of memory");
    else
        earlier = loader_find_or_add(loader, scope, string_text(key), endpoint);
    string_fini(key);
    return earlier;
}

/* Returns an earlier endpoint that is the same server, or NULL. Discovery later finds the
 * duplicates that only DNS reveals. */
static const struct endpoint_config *find_earlier(struct loader *loader, const void *scope,
                                                  struct endpoint_config *endpoint) {
    const struct location *location = &endpoint->address.location;
    struct text host = location->host;
    struct string key = {0};
    if (!host.data) {
        server_key_add(&key, &location->address);
        return find_or_add(loader, scope, &key, endpoint);
    }
    host.length -= host.data[host.length - 1] == '.';
    if (!text_equals_ignoring_case(host, TEXT("localhost"))) {
        for (size_t i = 0; i < host.length; i++)
            string_printf(&key, "%c", tolower((unsigned char)host.data[i]));
        string_printf(&key, ":%u", location->port);
        return find_or_add(loader, scope, &key, endpoint);
    }
    string_printf(&key, "127.0.0.1:%u", location->port);
    const struct endpoint_config *earlier = find_or_add(loader, scope, &key, endpoint);
    string_printf(&key, "[::1]:%u", location->port);
    const struct endpoint_config *earlier_ipv6 = find_or_add(loader, scope, &key, endpoint);
    return earlier ? earlier : earlier_ipv6;
}

static bool lacks_expect(const struct endpoint_config *endpoint) {
    return endpoint->discover.text && !config_line(&endpoint->item, &endpoint->expect);
}

static void check_endpoints(struct loader *loader, struct upstream_config *upstream,
                            unsigned fanout_line) {
    for (size_t i = 0; i < upstream->endpoints.count && loader->error_count < MAX_ERRORS; i++) {
        struct endpoint_config *endpoint = &upstream->endpoints.at[i];
        const struct endpoint_config *earlier =
            find_earlier(loader, &upstream->endpoints, endpoint);
        if (earlier)
            loader_error(loader, endpoint->item.line,
                         "\"%s\" is the same server as \"%s\" on line %u, and the fanout on line "
                         "%u would count it twice; remove one of them",
                         endpoint->address.text, earlier->address.text, earlier->item.line,
                         fanout_line);
        if (lacks_expect(endpoint))
            loader_error(
                loader, endpoint->item.line,
                "discover lacks \"expect\", so the fanout on line %u would not notice a shard that "
                "left DNS; add `expect: N`, or `expect: any` if the set is meant to change",
                fanout_line);
    }
}

static bool serves_gather(const struct route_config *route) {
    return route->upstream == LOCAL_UPSTREAM &&
           (route_covers(route, TEXT("/fangate.v1.Fanout/Gather")) ||
            route_covers(route, TEXT("/fangate.v1.Fanout/GatherStream")));
}

void link_fanouts(struct loader *loader) {
    struct config *config = loader->config;
    bool has_gather = false;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        has_gather |= serves_gather(route);
        if (!config_is_set(&route->fanout.item) || config->upstreams.at[route->upstream].has_fanout)
            continue;
        config->upstreams.at[route->upstream].has_fanout = true;
        check_endpoints(loader, &config->upstreams.at[route->upstream], route->fanout.item.line);
    }
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct upstream_config *upstream = &config->upstreams.at[i];
        upstream->may_fan_out =
            upstream->has_fanout || (has_gather && upstream->connections.protocol == PROTOCOL_GRPC);
        for (size_t j = 0; j < upstream->endpoints.count; j++)
            upstream->lacks_expect |= lacks_expect(&upstream->endpoints.at[j]);
    }
}
