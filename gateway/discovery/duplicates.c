#include "gateway/discovery/duplicates.h"

#include "rpc/net/server_key.h"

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
        other = other ? other : owner;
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

bool duplicates_mark(const struct upstream_config *upstream, struct resolved_endpoint *list,
                     size_t count) {
    if (!upstream->may_fan_out)
        return true;
    struct owners owners = {.uses_sni = upstream->connections.tls && !upstream->tls.server_name};
    for (enum rank rank = RANK_LITERAL; rank < RANK_COUNT; rank++)
        for (struct resolved_endpoint *resolved = list; resolved < list + count; resolved++)
            if (!resolved_endpoint_is_missing(resolved) && rank_of(resolved) == rank)
                (rank == RANK_NAMED ? mark_name : mark_address)(&owners, resolved);
    name_table_fini(&owners.by_key);
    arena_fini(&owners.keys);
    return !owners.is_broken;
}
