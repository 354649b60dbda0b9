#include "gateway/config/checks.h"

#include "gateway/config/descriptors.h"
#include "gateway/config/repeats.h"
#include "gateway/config/spelling.h"
#include "gateway/config/values.h"

void check_resolver(struct loader *loader, void *item) {
    const struct resolver_config *resolver = item;
    sa_family_t family = resolver->address.location.address.any.sa_family;
    if (family != AF_INET && family != AF_INET6)
        loader_error(loader, resolver->item.line,
                     "a resolver cannot be \"%s\"; write an IP address and port, as in 10.0.0.2:53",
                     resolver->address.text);
}

void check_endpoint(struct loader *loader, void *item) {
    struct endpoint_config *endpoint = item;
    const struct config_address *discover = &endpoint->discover;
    if (!discover->text && !endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint lacks \"address\"; add it, as in `- {address: 127.0.0.1:9001}`");
    else if (discover->text && endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint has both address and discover; make them two entries");
    else if (discover->text && !discover->location.host.data)
        loader_error(loader, config_line(item, discover),
                     "discover cannot be \"%s\"; write a DNS name and a port, or use \"address\"",
                     discover->text);
    else if (!discover->text && endpoint->expect)
        loader_error(loader, config_line(item, &endpoint->expect),
                     "expect has no effect without discover; write `{discover: %s, expect: %zu}`",
                     endpoint->address.text, endpoint->expect);
    if (discover->text)
        endpoint->address = *discover;
}

void check_health_check(struct loader *loader, void *item) {
    struct health_check_config *check = item;
    struct probe_settings *settings = &check->settings;
    check->is_on = settings->interval_ns != 0;
    if (!settings->timeout_ns)
        settings->timeout_ns = settings->interval_ns / 2 * 3;
    const char *path = settings->path;
    while (path && *path > ' ' && *path <= '~' && *path != '#')
        path++;
    if (path && (*path || *settings->path != '/'))
        loader_error(loader, config_line(item, &settings->path),
                     "path cannot be \"%s\"; write one that starts with /, such as /healthz",
                     settings->path);
}

static void check_health_check_fits(struct loader *loader, const struct upstream_config *upstream) {
    const struct health_check_config *check = &upstream->health_check;
    bool is_grpc = upstream->connections.protocol == PROTOCOL_GRPC;
    if (is_grpc && check->settings.path)
        loader_error(loader, config_line(&check->item, &check->settings.path),
                     "a gRPC upstream is asked through grpc.health.v1; remove path, or give the "
                     "upstream an HTTP protocol");
    if (!is_grpc && check->settings.service)
        loader_error(loader, config_line(&check->item, &check->settings.service),
                     "an HTTP upstream has no service to ask about; write `path: /healthz`");
}

void check_balance(struct loader *loader, void *item) {
    struct balance_config *balance = item;
    if (balance->hash && !config_line(item, &balance->kind))
        balance->kind = BALANCE_HASH;
    if ((balance->kind == BALANCE_HASH) != (balance->hash != NULL))
        loader_error(loader, balance->item.line,
                     "hash goes with the name of a header; write `balance: {hash: x-user-id}`");
}

static void check_own_devices(struct loader *loader, const struct upstream_config *upstream) {
    const struct device_settings *own = &upstream->own_devices;
    const void *dependants[] = {&own->queue_limit, &own->on_cancel, &own->hold_limit_ns};
    for (size_t i = 0; i < LENGTH(dependants) && !own->slots; i++)
        if (config_line(&upstream->item, dependants[i]))
            loader_error(loader, config_line(&upstream->item, dependants[i]),
                         "queue_limit, on_cancel and hold_limit need \"slots\" beside them; add "
                         "that, or set them under devices");
}

void check_upstream(struct loader *loader, void *item) {
    struct upstream_config *upstream = item;
    if (strcmp(upstream->item.name, "local") == 0)
        loader_error(loader, upstream->item.line,
                     "the name \"local\" is kept for the gateway's own services; choose another");
    check_own_devices(loader, upstream);
    check_health_check_fits(loader, upstream);
    if (upstream->descriptors)
        read_descriptors(loader, upstream);

    upstream->balancing = (struct balance_settings){.kind = upstream->balance.kind,
                                                    .ejection = upstream->eject.settings};
    if (upstream->balance.hash)
        upstream->balancing.hash_header = text_of(upstream->balance.hash);
}

void check_header(struct loader *loader, void *item) {
    struct config_item *header = item;
    struct value name = {.key = "a header's name", .text = header->name, .line = header->line};
    parse_header_name(loader, name, &header->name);
}

void check_fanout(struct loader *loader, void *item) {
    const struct fanout_config *fanout = item;
    if (fanout->rules.quorum && fanout->rules.policy != POLICY_QUORUM)
        loader_error(loader, config_line(item, &fanout->rules.quorum),
                     "quorum has no effect with this policy; remove it, or write `policy: quorum`");
}

void check_merge(struct loader *loader, void *item) {
    struct merge_config *merge = item;
    bool ranks = merge->rule.top_k || merge->field || merge->by || config_line(item, &merge->order);
    merge->has_fields = ranks || merge->sums.count;
    const char *missing = !merge->rule.top_k ? "top_k"
                          : !merge->field    ? "field"
                          : !merge->by       ? "by"
                                             : NULL;
    if (ranks && missing)
        loader_error(loader, merge->item.line,
                     "merge lacks \"%s\"; write it as in `{top_k: 10, field: hits, by: score}`",
                     missing);
    else if (merge->sums.count > MERGE_MAX_SUMS)
        loader_error(loader, config_line(item, &merge->sums),
                     "sum has too many fields; name at most %d", MERGE_MAX_SUMS);
    else if (merge->has_fields && config_line(item, &merge->kind) && merge->kind != MERGE_CONCAT)
        loader_error(loader, config_line(item, &merge->kind),
                     "top_k and sum work on concatenated replies; remove \"kind\"");
    if (!merge->has_fields)
        return;
    struct text *sums = loader_allocate(loader, merge->sums.count, sizeof *sums);
    for (size_t i = 0; i < merge->sums.count; i++)
        sums[i] = text_of(merge->sums.at[i].field);
    merge->kind = MERGE_CONCAT;
    merge->rule.field = text_of(merge->field ? merge->field : "");
    merge->rule.by = text_of(merge->by ? merge->by : "");
    merge->rule.is_ascending = merge->order == ORDER_ASCENDING;
    merge->rule.sums = sums;
    merge->rule.sum_count = merge->sums.count;
}

static void check_match(struct loader *loader, const struct route_config *route) {
    const char *match = route->match, *mend = NULL;
    if (*match != '/')
        mend = "start it with /, as in /package.Service/Method";
    else if (strchr(match, '*'))
        mend = "there are no wildcards: a match that ends in / or . is a prefix";
    else if (strpbrk(match, "? \t"))
        mend = "it is compared with the path alone, which has no spaces and no query";
    if (mend)
        loader_error(loader, config_line(&route->item, &route->match), "match cannot be \"%s\"; %s",
                     match, mend);
    if (route->host && strpbrk(route->host, "*/ "))
        loader_error(loader, config_line(&route->item, &route->host),
                     "host cannot be \"%s\"; write one name, such as api.example.com", route->host);
}

void check_route(struct loader *loader, void *item) {
    const struct route_config *route = item;
    check_match(loader, route);
    enum policy policy = route->fanout.rules.policy;
    bool waits_for_every_reply = policy == POLICY_ALL || policy == POLICY_PARTIAL;
    if (!route->fanout.item.line && route->merge.item.line)
        loader_error(loader, route->merge.item.line,
                     "merge has no effect without fanout; add `fanout: all`, or remove it");
    else if (route->fanout.item.line && !route->merge.item.line && waits_for_every_reply)
        loader_error(loader, route->fanout.item.line,
                     "fanout \"%s\" needs a merge; add `merge: concat`, `one` or `stream`",
                     policy == POLICY_ALL ? "all" : "partial");
    else if (route->merge.kind == MERGE_STREAM && !waits_for_every_reply)
        loader_error(loader, route->merge.item.line,
                     "merge \"stream\" cannot take back a losing endpoint's messages; use it with "
                     "`fanout: all` or `partial`");
}

static const char *name_at(const void *items, size_t size, size_t index) {
    const struct config_item *item = (const void *)((const char *)items + index * size);
    return item->name;
}

/* The index of the item with that name in a CONFIG_LIST, or `count` after reporting the mistake. */
static size_t find_named(struct loader *loader, const void *items, size_t count, size_t size,
                         const char *noun, struct value name) {
    const struct config_item *found = loader_find_entry(loader, items, name.text);
    if (found)
        return (size_t)((const char *)found - (const char *)items) / size;
    struct spelling spelling = {.word = name.text};
    for (size_t i = 0; i < count && loader->error_count < MOST_ERRORS; i++)
        spelling_offer(&spelling, name_at(items, size, i));
    loader_error(loader, name.line, "there is no %s \"%s\"; define it under %ss%s%s", noun,
                 name.text, noun,
                 !count             ? ""
                 : spelling.nearest ? "; "
                                    : ", or ",
                 spelling_advice(&spelling));
    return count;
}

#define FIND_NAMED(loader, list, noun, item, field)                      \
    find_named(loader, (list).at, (list).count, sizeof *(list).at, noun, \
               (struct value){.text = (field), .line = config_line(item, &(field))})

static void link_upstream(struct loader *loader, struct upstream_config *upstream) {
    const struct config *config = loader->config;
    upstream->connections.client =
        (struct client_settings){config->limits.header_size, upstream->keepalive.settings};
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        struct endpoint_config *endpoint = &upstream->endpoints.at[i];
        upstream->discovers |= endpoint->discover.text != NULL;
        if (!endpoint->device_name)
            continue;
        size_t index =
            FIND_NAMED(loader, config->devices, "device", &endpoint->item, endpoint->device_name);
        if (index < config->devices.count)
            endpoint->device = &config->devices.at[index];
    }
}

/* Only a name in a service's style: a gRPC upstream may also serve a path such as /index.html. */
static void warn_of_bare_service(struct loader *loader, const struct route_config *route) {
    if (!route->match || !*route->match || strchr(route->match + 1, '/'))
        return;
    const char *dot = strrchr(route->match, '.');
    char initial = (dot ? dot : route->match)[1];
    if (initial >= 'A' && initial <= 'Z')
        loader_warn(loader, config_line(&route->item, &route->match),
                    "match \"%s\" is exact, so no gRPC call has it; for the whole service, write "
                    "\"%s/\"",
                    route->match, route->match);
}

static void link_route(struct loader *loader, struct route_config *route) {
    const struct config *config = loader->config;
    if (strcmp(route->upstream_name, "local") == 0) {
        route->upstream = LOCAL_UPSTREAM;
        link_repeats(loader, route, NULL);
        warn_of_bare_service(loader, route);
        if (route->fanout.item.line)
            loader_error(loader, route->fanout.item.line,
                         "\"local\" has no endpoints to fan out to; remove fanout");
        return;
    }
    route->upstream =
        FIND_NAMED(loader, config->upstreams, "upstream", &route->item, route->upstream_name);
    if (route->upstream == config->upstreams.count)
        return;
    const struct upstream_config *upstream = &config->upstreams.at[route->upstream];
    link_repeats(loader, route, upstream);
    if (upstream->connections.protocol == PROTOCOL_GRPC)
        warn_of_bare_service(loader, route);
    if (!route->fanout.item.line)
        return;
    size_t count = 0; /* With `discover`, there may be more. */
    for (size_t i = 0; i < upstream->endpoints.count; i++)
        count += size_max(upstream->endpoints.at[i].expect, 1);
    if (upstream->schema && route->match)
        check_merged_fields(loader, route, upstream->schema);
    if (upstream->connections.protocol != PROTOCOL_GRPC)
        loader_error(loader, route->fanout.item.line,
                     "fanout merges gRPC replies; give upstream \"%s\" `protocol: grpc`",
                     route->upstream_name);
    if (count && route->fanout.rules.quorum > count && !upstream->discovers)
        loader_error(loader, config_line(&route->fanout.item, &route->fanout.rules.quorum),
                     "a quorum of %zu is out of reach; write at most %zu, the number of endpoints "
                     "of \"%s\"",
                     route->fanout.rules.quorum, count, route->upstream_name);
    if (count > config->limits.fanout_calls)
        loader_error(loader, route->fanout.item.line,
                     "fanout to the %zu endpoints of \"%s\" is too wide; raise limits.fanout_calls "
                     "from %zu",
                     count, route->upstream_name, config->limits.fanout_calls);
}

static void check_listener_is_new(struct loader *loader, const struct listener_config *listener,
                                  size_t earlier_count) {
    const struct listener_config *listeners = loader->config->listeners.at;
    const struct config_address *address = &listener->address;
    bool is_kernels_choice =
        !address->location.port && address->location.address.any.sa_family != AF_UNIX;
    for (size_t i = 0; i < earlier_count && address->text && !is_kernels_choice; i++)
        if (listeners[i].address.text && strcmp(listeners[i].address.text, address->text) == 0)
            loader_error(loader, listener->item.line,
                         "\"%s\" is already a listener, on line %u; remove one of them",
                         address->text, listeners[i].item.line);
}

static void link_peers(struct loader *loader, struct engine_config *engine) {
    const struct config *config = loader->config;
    engine->peers =
        FIND_NAMED(loader, config->upstreams, "upstream", &engine->item, engine->peers_name);
    if (engine->peers < config->upstreams.count &&
        config->upstreams.at[engine->peers].connections.protocol != PROTOCOL_GRPC)
        loader_error(loader, config_line(&engine->item, &engine->peers_name),
                     "peers are gateways; give upstream \"%s\" `protocol: grpc`",
                     engine->peers_name);
}

void check_references(struct loader *loader) {
    struct config *config = loader->config;
    for (size_t i = 0; i < config->listeners.count; i++)
        check_listener_is_new(loader, &config->listeners.at[i], i);
    config->admin.item.line = config_line(&config->item, &config->admin.address);
    check_listener_is_new(loader, &config->admin, config->listeners.count);
    for (size_t i = 0; i < config->devices.count; i++)
        config->devices.at[i].settings.name = config->devices.at[i].item.name;
    for (size_t i = 0; i < config->upstreams.count; i++)
        link_upstream(loader, &config->upstreams.at[i]);
    for (size_t i = 0; i < config->routes.count; i++)
        if (config->routes.at[i].upstream_name)
            link_route(loader, &config->routes.at[i]);
    if (config->engine.peers_name)
        link_peers(loader, &config->engine);
}
