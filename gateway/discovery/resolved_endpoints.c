#include "gateway/discovery/resolved_endpoints.h"

#include "rpc/net/server_key.h"

#include <stdlib.h>

/* Sorts IPv4 first, then by number, so that the order does not depend on the DNS server. */
static int compare_addresses(const void *left, const void *right) {
    const struct address *a = &((const struct resolved_endpoint *)left)->address;
    const struct address *b = &((const struct resolved_endpoint *)right)->address;
    return a->length != b->length ? (a->length < b->length ? -1 : 1) : memcmp(a, b, a->length);
}

/* Keeps only one address family, or a server with an address of each would be two shards. IPv6
 * addresses are used only once the name is known to have no IPv4 address. */
static size_t add_discovered(const struct endpoint_config *config, struct resolved_endpoint *out) {
    struct host_answer answer = host_read(config->host, 0);
    size_t count = answer.ipv4_failure ? 0 : answer.count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct address found = host_read(config->host, i).address;
        out[i] = (struct resolved_endpoint){
            .config = config,
            .address = address_with_port(&found.any, config->address.location.port)};
        address_format(&out[i].address, out[i].discovered);
    }
    qsort(out, count, sizeof *out, compare_addresses);
    for (size_t i = 0; i < count && out[i].address.length == out[0].address.length; i++)
        if (kept == 0 || compare_addresses(&out[i], &out[kept - 1]) != 0)
            out[kept++] = out[i];
    return kept;
}

static struct resolved_endpoint missing_endpoint(const struct endpoint_config *config,
                                                 size_t found) {
    struct resolved_endpoint resolved = {.config = config};
    struct host_answer answer = host_read(config->host, 0);
    const char *failure = answer.ipv4_failure ? answer.ipv4_failure : answer.failure;
    if (found)
        snprintf(resolved.missing_reason, sizeof resolved.missing_reason,
                 "DNS lists only %zu of the %zu addresses expected", found, config->expect);
    else
        snprintf(resolved.missing_reason, sizeof resolved.missing_reason,
                 "its name does not resolve (%s)", failure ? failure : "no answer from DNS");
    return resolved;
}

static size_t add_endpoints(const struct endpoint_config *config, struct resolved_endpoint *out) {
    if (!config->discover.text) {
        *out = (struct resolved_endpoint){config, config->address.location.address,
                                          .host = config->host};
        return 1;
    }
    size_t found = add_discovered(config, out), count = found;
    while (count < size_max(config->expect, 1))
        out[count++] = missing_endpoint(config, found);
    return count;
}

/* Finding the endpoints that are the same server. */

/* Maps each address to the first endpoint that has it. */
struct owners {
    struct name_table by_key;
    struct arena keys;
    /* With SNI, one address may stand for a different server under each name. */
    bool uses_sni;
    bool is_broken;
};

static struct text key_of(struct owners *owners, const struct address *address, struct text name) {
    struct string key = {0};
    server_key_add(&key, address);
    if (owners->uses_sni && name.data)
        string_printf(&key, " %.*s", TEXT_ARGS(name));
    char *copy = key.is_broken ? NULL : arena_allocate(&owners->keys, key.length + 1, 1);
    struct text kept =
        copy ? (struct text){memcpy(copy, string_text(&key).data, key.length), key.length}
             : TEXT("");
    owners->is_broken |= !copy;
    string_fini(&key);
    return kept;
}

static const struct resolved_endpoint *find_owner(struct owners *owners,
                                                  const struct resolved_endpoint *resolved,
                                                  const struct address *address) {
    struct text name = resolved->config->address.location.host;
    const struct resolved_endpoint *owner =
        name_table_find(&owners->by_key, key_of(owners, address, name));
    if (!owner && owners->uses_sni)
        owner = name_table_find(&owners->by_key, key_of(owners, address, (struct text){0}));
    return owner;
}

static void add_owner(struct owners *owners, struct resolved_endpoint *resolved,
                      const struct address *address) {
    struct text key = key_of(owners, address, resolved->config->address.location.host);
    if (!name_table_find(&owners->by_key, key) && !name_table_add(&owners->by_key, key, resolved))
        owners->is_broken = true;
}

static struct address address_at(const struct resolved_endpoint *resolved, size_t index) {
    struct address address = host_read(resolved->host, index).address;
    return address_with_port(&address.any, resolved->config->address.location.port);
}

static bool is_same_shard(const struct resolved_endpoint *a, const struct resolved_endpoint *b) {
    return a->config->shard_index == b->config->shard_index;
}

/* A name duplicates other endpoints if they have all its addresses of one family. */
static void mark_name(struct owners *owners, struct resolved_endpoint *resolved) {
    size_t count = size_min(host_read(resolved->host, 0).count, MAX_ADDRESSES_TRIED);
    size_t shared[2] = {0}, total[2] = {0};
    const struct resolved_endpoint *other = NULL;
    for (size_t i = 0; i < count; i++) {
        struct address address = address_at(resolved, i);
        const struct resolved_endpoint *owner = find_owner(owners, resolved, &address);
        total[address.any.sa_family == AF_INET6]++;
        shared[address.any.sa_family == AF_INET6] += owner != NULL;
        if (!other || (owner && !is_same_shard(owner, resolved)))
            other = owner;
    }
    for (size_t i = 0; !other && i < count; i++) {
        struct address address = address_at(resolved, i);
        add_owner(owners, resolved, &address);
    }
    resolved->original = other;
    resolved->may_differ =
        other && !(shared[0] && shared[0] == total[0]) && !(shared[1] && shared[1] == total[1]);
}

static void mark_address(struct owners *owners, struct resolved_endpoint *resolved) {
    resolved->original = find_owner(owners, resolved, &resolved->address);
    if (!resolved->original)
        add_owner(owners, resolved, &resolved->address);
}

/* Among duplicates, the endpoint that names its server most exactly is the original. */
enum rank { RANK_LITERAL, RANK_DISCOVERED, RANK_NAMED, RANK_COUNT };

static enum rank rank_of(const struct resolved_endpoint *resolved) {
    return resolved->host ? RANK_NAMED : *resolved->discovered ? RANK_DISCOVERED : RANK_LITERAL;
}

/* A server that DNS puts in two shards holds only one of them. It stays in the shard that names it
 * more exactly. If both name it equally exactly, it is missing from both, because a guess could
 * return one shard's data as the other's. */
static void mark_rivals(struct resolved_endpoint *list, size_t count) {
    for (struct resolved_endpoint *resolved = list; resolved < list + count; resolved++) {
        if (!resolved->original || is_same_shard(resolved, resolved->original))
            continue;
        resolved->rival = resolved->original;
        if (rank_of(resolved) == rank_of(resolved->original))
            list[resolved->original - list].rival = resolved;
    }
    for (struct resolved_endpoint *resolved = list; resolved < list + count; resolved++) {
        if (!resolved->rival)
            continue;
        resolved->address = (struct address){0};
        resolved->host = NULL;
        resolved->original = NULL;
        resolved->may_differ = false;
        snprintf(resolved->missing_reason, sizeof resolved->missing_reason,
                 "shard %s has the same address", resolved->rival->config->shard);
    }
}

/* Returns false if memory runs out. */
static bool mark_duplicates(const struct upstream_config *upstream, struct resolved_endpoint *list,
                            size_t count) {
    struct owners owners = {.uses_sni = upstream->connections.tls && !upstream->tls.server_name};
    for (enum rank rank = RANK_LITERAL; rank < RANK_COUNT; rank++)
        for (struct resolved_endpoint *resolved = list; resolved < list + count; resolved++)
            if (!resolved_endpoint_is_missing(resolved) && rank_of(resolved) == rank)
                (rank == RANK_NAMED ? mark_name : mark_address)(&owners, resolved);
    mark_rivals(list, count);
    name_table_fini(&owners.by_key);
    arena_fini(&owners.keys);
    return !owners.is_broken;
}

/* DNS answers change only on this thread, so the capacity that is counted first is enough. */
struct resolved_endpoint *resolved_endpoints_list(const struct upstream_config *upstream,
                                                  size_t *count) {
    size_t capacity = upstream->endpoints.count;
    CHECK(capacity > 0);
    for (size_t i = 0; i < upstream->endpoints.count; i++) {
        const struct endpoint_config *config = &upstream->endpoints.at[i];
        if (config->discover.text)
            capacity += size_max(config->expect, host_read(config->host, 0).count);
    }
    struct resolved_endpoint *list = calloc(capacity, sizeof *list);
    *count = 0;
    for (size_t i = 0; list && i < upstream->endpoints.count; i++)
        *count += add_endpoints(&upstream->endpoints.at[i], list + *count);
    if (list && (!upstream->may_fan_out || mark_duplicates(upstream, list, *count)))
        return list;
    free(list);
    return NULL;
}
