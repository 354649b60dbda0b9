/* An upstream's `endpoints`. */
#include "gateway/config/sections/sections.h"

enum { MAX_SHARD_NAME = 100 };

/* The name goes in the fangate-failed header, where a space ends it. To a Gather, "*" means every
 * shard. */
static void check_shard(struct loader *loader, struct endpoint_config *endpoint) {
    struct text name = text_of(endpoint->shard);
    unsigned line = config_line(&endpoint->item, &endpoint->shard);
    bool is_valid = name.length && name.length <= MAX_SHARD_NAME && !text_equals(name, TEXT("*"));
    for (size_t i = 0; i < name.length; i++)
        is_valid &= name.data[i] > ' ' && name.data[i] <= '~';
    if (!is_valid)
        loader_error(loader, line,
                     "shard cannot be \"%s\"; write a name such as eu-1, of at most %d ASCII "
                     "characters and no spaces",
                     endpoint->shard, MAX_SHARD_NAME);
}

static void check_endpoint(struct loader *loader, void *item) {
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
    else if (!discover->text && config_line(item, &endpoint->expect))
        loader_error(loader, config_line(item, &endpoint->expect),
                     "expect has no effect without discover; write `{discover: %s, expect: %zu}`",
                     endpoint->address.text, size_max(endpoint->expect, 1));
    if (discover->text)
        endpoint->address = *discover;
    if (endpoint->shard)
        check_shard(loader, endpoint);
}

static void link_endpoint(struct loader *loader, void *item) {
    struct endpoint_config *endpoint = item;
    if (endpoint->device_name)
        endpoint->device =
            loader_resolve_name(loader, &loader->config->devices, item, &endpoint->device_name);
    if (endpoint->device)
        endpoint->device->is_only_local = false;
}

static void release_endpoint(void *item) {
    struct endpoint_config *endpoint = item;
    host_release(endpoint->host);
}

static const struct option endpoint_options[] = {
    {"address", offsetof(struct endpoint_config, address), &address_type, .min = 1,
     .help = "One backend. If it is a name with several addresses, they are tried in turn."},
    {"discover", offsetof(struct endpoint_config, discover), &address_type, .min = 1,
     .help = "`NAME:PORT`, instead of `address`. Each address of the name is an endpoint."},
    {"expect", offsetof(struct endpoint_config, expect), &count_or_any_type, .min = 1,
     .max = HOST_ADDRESSES,
     .help = "How many addresses `discover` should find. Each missing address counts as an "
             "endpoint that is down. Required if a route fans out to the upstream, unless the "
             "entry has a `shard`."},
    {"shard", offsetof(struct endpoint_config, shard), &text_type,
     .help = "The shard that the endpoint is a replica of. A fan-out calls one replica of each "
             "shard. Either every endpoint of an upstream has this key, or none does."},
    {"family", offsetof(struct endpoint_config, family), &keyword_type, "auto",
     KEYWORDS("auto", "ipv4", "ipv6"),
     .help = "Which of a name's addresses to use. With `auto`, `discover` uses IPv4 if the name "
             "has any IPv4 address, and otherwise IPv6."},
    {"device", offsetof(struct endpoint_config, device_name), &text_type,
     .help = "The device, under `devices`, on which each call to this endpoint takes a slot."},
};
const struct section endpoint_section = {"an endpoint",
                                         "- {address: 127.0.0.1:9001}",
                                         OPTIONS(struct endpoint_config, endpoint_options),
                                         .has_shorthand = true,
                                         .check = check_endpoint,
                                         .link = link_endpoint,
                                         .release = release_endpoint};

/* Returns false after reporting that only some of the endpoints name a shard. */
static bool check_all_or_none(struct loader *loader, const struct upstream_config *upstream) {
    const struct endpoint_config *first = upstream->endpoints.at;
    for (const struct endpoint_config *other = first; other < first + upstream->endpoints.count;
         other++) {
        if (!other->shard == !first->shard)
            continue;
        loader_error(loader, (first->shard ? other : first)->item.line,
                     "this endpoint lacks \"shard\", which the one on line %u has; give a shard to "
                     "every endpoint of the upstream, or to none",
                     (first->shard ? first : other)->item.line);
        return false;
    }
    return true;
}

/* Compares addresses as they are written. link_fanouts and discovery catch other spellings. */
static void check_in_one_shard(struct loader *loader, struct upstream_config *upstream,
                               struct endpoint_config *endpoint) {
    const struct endpoint_config *earlier = loader_find_or_add(
        loader, upstream->endpoints.at, text_of(endpoint->address.text), endpoint);
    if (earlier && earlier->shard_index != endpoint->shard_index)
        loader_error(loader, endpoint->item.line,
                     "\"%s\" of shard %s is the same server as \"%s\" of shard %s on line %u; a "
                     "server can hold only one shard, so remove one of them",
                     endpoint->address.text, endpoint->shard, earlier->address.text, earlier->shard,
                     earlier->item.line);
}

/* A counting sort, which keeps each shard's replicas in the file's order. */
static void sort_by_shard(struct loader *loader, struct upstream_config *upstream) {
    const struct endpoint_config *unsorted = upstream->endpoints.at;
    size_t count = upstream->endpoints.count;
    size_t *next = loader_allocate(loader, upstream->shard_count + 1, sizeof *next);
    for (size_t i = 0; i < count; i++)
        next[unsorted[i].shard_index + 1]++;
    for (size_t shard = 1; shard < upstream->shard_count; shard++)
        next[shard] += next[shard - 1];
    upstream->endpoints.at = loader_allocate(loader, count, sizeof *unsorted);
    for (size_t i = 0; i < count; i++)
        upstream->endpoints.at[next[unsorted[i].shard_index]++] = unsorted[i];
}

void link_shards(struct loader *loader, struct upstream_config *upstream) {
    if (!upstream->endpoints.count || !check_all_or_none(loader, upstream) ||
        !upstream->endpoints.at[0].shard)
        return;
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        struct endpoint_config *endpoint = &upstream->endpoints.at[i];
        const struct endpoint_config *replica =
            loader_find_or_add(loader, &upstream->shard_count, text_of(endpoint->shard), endpoint);
        endpoint->shard_index = replica ? replica->shard_index : upstream->shard_count++;
        if (endpoint->address.text)
            check_in_one_shard(loader, upstream, endpoint);
    }
    sort_by_shard(loader, upstream);
}
