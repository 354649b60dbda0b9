#include "gateway/discovery/directory.h"

#include "gateway/discovery/listing.h"

static struct listing *listing_of(struct link *link) {
    return CONTAINER_OF(link, struct listing, link);
}

/* Names. */

static void on_resolved(void *argument) {
    struct directory *directory = argument;
    LIST_EACH (link, &directory->listings)
        listing_refresh(listing_of(link));
    directory->on_news(directory->argument);
}

static void add_servers(struct string *out, const struct config *config) {
    for (size_t i = 0; i < config->resolvers.count; i++)
        string_printf(out, "%s%s", i ? "," : "", config->resolvers.at[i].address.text);
}

bool directory_uses_resolvers_of(const struct directory *directory, const struct config *config) {
    struct string servers = {0};
    add_servers(&servers, config);
    bool is_so = !directory->resolver ||
                 text_equals(string_text(&servers), string_text(&directory->servers));
    string_fini(&servers);
    return is_so;
}

static bool open_resolver(struct directory *directory, const struct config *config) {
    if (directory->resolver)
        return true;
    string_fini(&directory->servers);
    add_servers(&directory->servers, config);
    if (!directory->servers.is_broken)
        directory->resolver =
            resolver_new(directory->loop, directory->servers.data, on_resolved, directory);
    return directory->resolver != NULL;
}

bool directory_resolve(struct directory *directory, struct config *config) {
    for (size_t i = 0; i < config->upstreams.count; i++) {
        for (size_t j = 0; j < config->upstreams.at[i].endpoints.count; j++) {
            struct endpoint_config *endpoint = &config->upstreams.at[i].endpoints.at[j];
            struct text name = endpoint->address.location.host;
            if (name.data && open_resolver(directory, config))
                endpoint->host = resolver_host(directory->resolver, name, endpoint->family);
            if (name.data && !endpoint->host)
                return false;
        }
    }
    return true;
}

bool directory_has_discovered(const struct config *config) {
    for (size_t i = 0; i < config->upstreams.count; i++) {
        for (size_t j = 0; j < config->upstreams.at[i].endpoints.count; j++) {
            const struct endpoint_config *endpoint = &config->upstreams.at[i].endpoints.at[j];
            if (!listing_depends_on(&config->upstreams.at[i], endpoint))
                continue;
            struct host_answer answer = host_read(endpoint->host, 0);
            if (!answer.count && !answer.failure)
                return false;
        }
    }
    return true;
}

/* Clusters. */

static struct listing *find_listing(const struct directory *directory,
                                    const struct upstream_config *config) {
    return name_table_find(&directory->listings_by_name[config->connections.protocol],
                           text_of(config->item.name));
}

static struct listing *add_listing(struct directory *directory,
                                   const struct upstream_config *config) {
    struct listing *listing = listing_new(directory, config);
    if (!listing)
        return NULL;
    const struct upstream *upstream = listing->upstream;
    if (!name_table_add(&directory->listings_by_name[upstream->protocol], text_of(upstream->name),
                        listing)) {
        listing_free(listing);
        return NULL;
    }
    list_append(&directory->listings, &listing->link);
    return listing;
}

static void drop_listing(struct directory *directory, struct listing *listing) {
    const struct upstream *upstream = listing->upstream;
    name_table_remove(&directory->listings_by_name[upstream->protocol], text_of(upstream->name));
    listing_free(listing);
}

struct upstream *directory_upstream(struct directory *directory,
                                    const struct upstream_config *config) {
    struct listing *listing = find_listing(directory, config);
    if (!listing)
        listing = add_listing(directory, config);
    return listing ? upstream_retain(listing->upstream) : NULL;
}

bool directory_settle(struct directory *directory, const struct config *config) {
    bool is_whole = true;
    struct list former = {0};
    for (struct link *link; (link = list_shift(&directory->listings));)
        list_append(&former, link);
    for (size_t i = 0; config && i < config->upstreams.count; i++) {
        struct listing *listing = find_listing(directory, &config->upstreams.at[i]);
        CHECK(listing);
        link_remove(&listing->link);
        list_append(&directory->listings, &listing->link);
        is_whole &= listing_configure(listing, &config->upstreams.at[i]);
    }
    for (struct link *link; (link = list_shift(&former));)
        drop_listing(directory, listing_of(link));

    slot_registry_sweep(&directory->devices);
    for (size_t i = 0; config && i < config->devices.count; i++) {
        if (config->devices.at[i].is_only_local)
            continue;
        const struct slot_queue_settings *settings = &config->devices.at[i].settings;
        struct slot_queue *device = slot_registry_get(&directory->devices, settings);
        if (device)
            slot_queue_configure(device, settings);
        is_whole &= device != NULL;
    }
    return is_whole;
}

void directory_fini(struct directory *directory) {
    directory_settle(directory, NULL);
    slot_registry_fini(&directory->devices);
    resolver_free(directory->resolver);
    string_fini(&directory->servers);
}
