#include "gateway/discovery/discovery.h"

#include "gateway/discovery/upstream_resolver.h"

static struct upstream_resolver *resolver_of(struct link *link) {
    return CONTAINER_OF(link, struct upstream_resolver, link);
}

/* DNS. */

static void on_resolved(void *argument) {
    struct discovery *discovery = argument;
    LIST_EACH (link, &discovery->resolvers)
        upstream_resolver_refresh(resolver_of(link));
    discovery->on_update(discovery->argument);
}

static void add_servers(struct string *out, const struct config *config) {
    for (size_t i = 0; i < config->resolvers.count; i++)
        string_printf(out, "%s%s", i ? "," : "", config->resolvers.at[i].address.text);
}

bool discovery_uses_resolvers_of(const struct discovery *discovery, const struct config *config) {
    struct string servers = {0};
    add_servers(&servers, config);
    bool is_same =
        !discovery->dns || text_equals(string_text(&servers), string_text(&discovery->dns_servers));
    string_fini(&servers);
    return is_same;
}

static bool open_dns(struct discovery *discovery, const struct config *config) {
    if (discovery->dns)
        return true;
    string_fini(&discovery->dns_servers);
    add_servers(&discovery->dns_servers, config);
    if (!discovery->dns_servers.is_broken)
        discovery->dns =
            resolver_new(discovery->loop, discovery->dns_servers.data, on_resolved, discovery);
    return discovery->dns != NULL;
}

static bool resolve(struct discovery *discovery, const struct config *config,
                    struct endpoint_config *endpoint) {
    struct text name = endpoint->address.location.host;
    if (name.data && open_dns(discovery, config))
        endpoint->host = resolver_host(discovery->dns, name, endpoint->family);
    return !name.data || endpoint->host;
}

bool discovery_resolve(struct discovery *discovery, struct config *config) {
    for (size_t i = 0; i < config->upstreams.count; i++)
        for (size_t j = 0; j < config->upstreams.at[i].endpoints.count; j++)
            if (!resolve(discovery, config, &config->upstreams.at[i].endpoints.at[j]))
                return false;
    for (size_t i = 0; i < config->providers.count; i++) {
        struct jwks_server *server = config->providers.at[i]->server;
        if (server && !resolve(discovery, config, &server->endpoint))
            return false;
    }
    return true;
}

bool discovery_has_dns_answers(const struct config *config) {
    for (size_t i = 0; i < config->upstreams.count; i++) {
        for (size_t j = 0; j < config->upstreams.at[i].endpoints.count; j++) {
            const struct endpoint_config *endpoint = &config->upstreams.at[i].endpoints.at[j];
            if (!upstream_resolver_depends_on(&config->upstreams.at[i], endpoint))
                continue;
            struct host_answer answer = host_read(endpoint->host, 0);
            if (!answer.count && !answer.failure)
                return false;
        }
    }
    return true;
}

/* Upstreams. */

static struct upstream_resolver *find_resolver(const struct discovery *discovery,
                                               const struct upstream_config *config) {
    return name_table_find(&discovery->resolvers_by_name[config->connections.protocol],
                           text_of(config->item.name));
}

static struct upstream_resolver *add_resolver(struct discovery *discovery,
                                              const struct upstream_config *config) {
    struct resolver_context context = {discovery->loop, &discovery->devices, discovery->on_update,
                                       discovery->argument};
    struct upstream_resolver *resolver = upstream_resolver_new(context, config);
    if (!resolver)
        return NULL;
    const struct upstream *upstream = resolver->upstream;
    if (!name_table_add(&discovery->resolvers_by_name[upstream->protocol], text_of(upstream->name),
                        resolver)) {
        upstream_resolver_free(resolver);
        return NULL;
    }
    list_append(&discovery->resolvers, &resolver->link);
    return resolver;
}

static void drop_resolver(struct discovery *discovery, struct upstream_resolver *resolver) {
    const struct upstream *upstream = resolver->upstream;
    name_table_remove(&discovery->resolvers_by_name[upstream->protocol], text_of(upstream->name));
    upstream_resolver_free(resolver);
}

struct upstream *discovery_upstream(struct discovery *discovery,
                                    const struct upstream_config *config) {
    struct upstream_resolver *resolver = find_resolver(discovery, config);
    if (!resolver)
        resolver = add_resolver(discovery, config);
    return resolver ? upstream_retain(resolver->upstream) : NULL;
}

bool discovery_apply(struct discovery *discovery, const struct config *config) {
    bool is_complete = true;
    struct list unused = {0};
    for (struct link *link; (link = list_shift(&discovery->resolvers));)
        list_append(&unused, link);
    for (size_t i = 0; config && i < config->upstreams.count; i++) {
        struct upstream_resolver *resolver = find_resolver(discovery, &config->upstreams.at[i]);
        CHECK(resolver);
        link_remove(&resolver->link);
        list_append(&discovery->resolvers, &resolver->link);
        is_complete &= upstream_resolver_configure(resolver, &config->upstreams.at[i]);
    }
    for (struct link *link; (link = list_shift(&unused));)
        drop_resolver(discovery, resolver_of(link));

    slot_registry_sweep(&discovery->devices);
    for (size_t i = 0; config && i < config->devices.count; i++) {
        if (config->devices.at[i].is_only_local)
            continue;
        const struct slot_queue_settings *settings = &config->devices.at[i].settings;
        struct slot_queue *queue = slot_registry_get(&discovery->devices, settings);
        if (queue)
            slot_queue_configure(queue, settings);
        is_complete &= queue != NULL;
    }
    return is_complete;
}

bool discovery_has_checked_health(const struct discovery *discovery) {
    LIST_EACH (link, &discovery->resolvers)
        if (!upstream_resolver_has_checked_health(resolver_of(link)))
            return false;
    return true;
}

void discovery_fini(struct discovery *discovery) {
    discovery_apply(discovery, NULL);
    slot_registry_fini(&discovery->devices);
    resolver_free(discovery->dns);
    string_fini(&discovery->dns_servers);
}
