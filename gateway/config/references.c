#include "gateway/config/references.h"

#include "gateway/config/descriptors.h"
#include "gateway/config/repeats.h"
#include "gateway/config/route_checks.h"
#include "gateway/config/spelling.h"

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

static void link_route(struct loader *loader, struct route_config *route) {
    const struct config *config = loader->config;
    if (strcmp(route->upstream_name, "local") == 0) {
        route->upstream = LOCAL_UPSTREAM;
        link_repeats(loader, route, NULL);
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
    if (!loader->error_count)
        check_routes_can_match(loader);
}
