/* A route's `fanout`, and what it needs of its upstream. */
#include "gateway/config/sections/sections.h"
#include "rpc/net/server_key.h"

#include <ctype.h>

static void check_fanout(struct loader *loader, void *item) {
    const struct fanout_config *fanout = item;
    if (fanout->rules.quorum && fanout->rules.policy != POLICY_QUORUM)
        loader_error(loader, config_line(item, &fanout->rules.quorum),
                     "quorum has no effect with this policy; remove it, or write `policy: quorum`");
}

static const struct option fanout_options[] = {
    {"policy", offsetof(struct fanout_config, rules.policy), &keyword_type, .is_required = true,
     KEYWORDS("all", "partial", "first", "quorum"),
     .help = "Which calls must succeed: every one (`all`), at least one while waiting for the rest "
             "(`partial`), any one (`first`), or `quorum` of them."},
    {"quorum", offsetof(struct fanout_config, rules.quorum), &count_type, .min = 1, .max = 16384,
     .help = "How many successes the `quorum` policy needs. The default is a majority."},
    {"wait_for_all", offsetof(struct fanout_config, rules.wait_for_all), &boolean_type, "false",
     .help = "Once the outcome is known, let the remaining calls finish instead of cancelling."},
};
const struct section fanout_section = {"fanout", "fanout: {policy: quorum, quorum: 2}",
                                       OPTIONS(struct fanout_config, fanout_options),
                                       .has_shorthand = true, .check = check_fanout};

void check_fanout_upstream(struct loader *loader, const struct route_config *route,
                           const struct upstream_config *upstream) {
    if (!upstream) {
        loader_error(loader, route->fanout.item.line,
                     "\"local\" has no endpoints to fan out to; remove fanout");
        return;
    }
    size_t count = 0; /* A lower bound, since `discover` may find more. */
    for (size_t i = 0; i < upstream->endpoints.count; i++)
        count += size_max(upstream->endpoints.at[i].expect, 1);
    count = upstream->shard_count ? upstream->shard_count : count;
    const char *noun = upstream->shard_count ? "shards" : "endpoints";
    if (upstream->schema && route->match) {
        struct status status = route_check_fields(route, upstream->schema);
        if (status.code != RPC_OK)
            loader_error(loader, route->merge.item.line, "merge: %s", status_message(&status).data);
        status_fini(&status);
    }
    if (upstream->connections.protocol != PROTOCOL_GRPC && route->merge.kind == MERGE_STREAM)
        loader_error(loader, route->merge.item.line,
                     "merge \"stream\" passes on gRPC messages, and upstream \"%s\" speaks plain "
                     "HTTP; use `one` or `concat`",
                     route->upstream_name);
    if (count && route->fanout.rules.quorum > count &&
        (upstream->shard_count || !upstream->discovers))
        loader_error(loader, config_line(&route->fanout.item, &route->fanout.rules.quorum),
                     "a quorum of %zu cannot be reached; write at most %zu, the number of "
                     "%s of \"%s\"",
                     route->fanout.rules.quorum, count, noun, route->upstream_name);
    if (count > loader->config->limits.fanout_calls)
        loader_error(loader, route->fanout.item.line,
                     "fanout to the %zu %s of \"%s\" is too wide; raise limits.fanout_calls "
                     "from %zu",
                     count, noun, route->upstream_name, loader->config->limits.fanout_calls);
}

/* A fan-out's upstream must list each server once, and have `expect` on each `discover`. */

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

/* A named shard cannot vanish from DNS unnoticed. */
static bool lacks_expect(const struct endpoint_config *endpoint) {
    return endpoint->discover.text && !endpoint->shard &&
           !config_line(&endpoint->item, &endpoint->expect);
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
        for (size_t j = 0; config_is_set(&route->fanout.item) && j < route_variant_count(route);
             j++) {
            struct upstream_config *upstream =
                &config->upstreams.at[route_variant(route, j)->upstream];
            if (!upstream->has_fanout)
                check_endpoints(loader, upstream, route->fanout.item.line);
            upstream->has_fanout = true;
        }
    }
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct upstream_config *upstream = &config->upstreams.at[i];
        upstream->may_fan_out =
            upstream->has_fanout || (has_gather && upstream->connections.protocol == PROTOCOL_GRPC);
        for (size_t j = 0; j < upstream->endpoints.count; j++)
            upstream->lacks_expect |= lacks_expect(&upstream->endpoints.at[j]);
    }
}
