#include "gateway/discovery/upstream_resolver.h"

#include "engine/slots/queued_call.h"
#include "gateway/discovery/resolved_endpoints.h"
#include "rpc/base/log.h"

#include <stdlib.h>

enum { MAX_DUPLICATES_LOGGED = 8 };

/* One endpoint of the current endpoint set. */
struct tracked_endpoint {
    struct endpoint *endpoint;      /* A reference. */
    struct health_checker *checker; /* NULL if the endpoint is not being checked. */
    bool owns_device;               /* The endpoint has a slot queue of its own, from `slots`. */
    bool was_distinct; /* The endpoint's name has at some time been a distinct server. */

    /* These are used only during an update. */
    struct tracked_endpoint *successor;     /* The new entry that replaces this one. */
    struct tracked_endpoint *next_of_name;  /* The next entry with the same name. */
    struct tracked_endpoint *first_untaken; /* Heads that list; see struct predecessors. */
    bool keeps_a_replica; /* One of the shard's servers stays in it. Set on one entry per shard. */
};

/* Maps each name to its last current entry, whose `first_untaken` lists the entries of that name
 * that have no successor yet. Missing endpoints have a separate table. */
struct predecessors {
    struct name_table by_is_missing[2];
    struct name_table shards; /* Maps each shard's name to one of its entries. */
};

static void entries_free(struct tracked_endpoint *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        health_checker_stop(entries[i].checker);
        endpoint_release(entries[i].endpoint);
    }
    free(entries);
}

/* Reusing or creating one endpoint. */

static bool predecessors_init(struct predecessors *predecessors,
                              struct upstream_resolver *resolver) {
    *predecessors = (struct predecessors){0};
    for (size_t i = resolver->count; i--;) {
        struct tracked_endpoint *entry = &resolver->entries[i];
        struct name_table *table =
            &predecessors->by_is_missing[endpoint_is_missing(entry->endpoint)];
        struct tracked_endpoint *last = name_table_find(table, text_of(entry->endpoint->name));
        entry->successor = NULL;
        entry->keeps_a_replica = false;
        entry->next_of_name = last ? last->first_untaken : NULL;
        (last ? last : entry)->first_untaken = entry;
        if (!last && !name_table_add(table, text_of(entry->endpoint->name), entry))
            return false;
        const char *shard = entry->endpoint->shard;
        if (shard && !name_table_find(&predecessors->shards, text_of(shard)) &&
            !name_table_add(&predecessors->shards, text_of(shard), entry))
            return false;
    }
    return true;
}

static void predecessors_fini(struct predecessors *predecessors) {
    name_table_fini(&predecessors->shards);
    for (size_t i = 0; i < LENGTH(predecessors->by_is_missing); i++)
        name_table_fini(&predecessors->by_is_missing[i]);
}

static struct tracked_endpoint *take_predecessor(struct predecessors *predecessors,
                                                 const struct resolved_endpoint *resolved) {
    struct tracked_endpoint *last =
        name_table_find(&predecessors->by_is_missing[resolved_endpoint_is_missing(resolved)],
                        text_of(resolved_endpoint_name(resolved)));
    struct tracked_endpoint *taken = last ? last->first_untaken : NULL;
    if (taken)
        last->first_untaken = taken->next_of_name;
    return taken;
}

static struct slot_queue_settings own_queue_settings(const struct upstream_resolver *resolver,
                                                     const char *name) {
    struct slot_queue_settings settings = resolver->config->own_devices;
    settings.name = name;
    return settings;
}

/* Sets `out` to a reference, or to NULL if the endpoint has no device. False if memory runs out. */
static bool find_slot_queue(struct upstream_resolver *resolver,
                            const struct resolved_endpoint *resolved,
                            const struct tracked_endpoint *predecessor, struct slot_queue **out) {
    struct slot_queue_settings own = own_queue_settings(resolver, resolved_endpoint_name(resolved));
    const struct device_config *named = resolved->config->device;
    *out = NULL;
    if (resolved_endpoint_is_missing(resolved) || (!named && !own.slots))
        return true;
    if (!named && !(predecessor && predecessor->owns_device))
        return (*out = slot_queue_new(&own)) != NULL;
    *out = named ? slot_registry_get(resolver->context.devices, &named->settings)
                 : device_endpoint_slots(predecessor->endpoint);
    return *out && slot_queue_retain(*out);
}

static struct connection_settings settings_for(const struct upstream_resolver *resolver,
                                               const struct resolved_endpoint *resolved) {
    struct connection_settings settings = resolver->config->connections;
    const char *given = resolver->config->tls.server_name;
    char storage[INET6_ADDRSTRLEN];
    struct text name =
        given ? text_of(given) : location_host(&resolved->config->address.location, storage);
    if (settings.tls)
        snprintf(settings.server_name, sizeof settings.server_name, "%.*s", TEXT_ARGS(name));
    return settings;
}

static bool can_reuse(const struct endpoint *endpoint, const struct upstream_resolver *resolver,
                      const struct resolved_endpoint *resolved, const struct slot_queue *queue) {
    struct connection_settings settings = settings_for(resolver, resolved);
    return endpoint->host == resolved->host && device_endpoint_slots(endpoint) == queue &&
           shard_names_equal(endpoint->shard, resolved->config->shard) &&
           address_equals(&endpoint->address, &resolved->address) &&
           connection_settings_equal(&endpoint->settings, &settings);
}

static bool is_known_healthy(const struct tracked_endpoint *entry) {
    char unused[CAUSE_SIZE];
    return entry && entry->checker &&
           endpoint_health_status(entry->endpoint, unused) == HEALTH_STATUS_HEALTHY;
}

/* The new endpoint inherits the stats, and a healthy status. If every endpoint's health were
 * unknown after a reload, calls would also go to those that are known to be unhealthy. */
static struct endpoint *create_endpoint(const struct upstream_resolver *resolver,
                                        const struct resolved_endpoint *resolved,
                                        const struct tracked_endpoint *predecessor,
                                        struct slot_queue *queue) {
    struct endpoint *endpoint = device_endpoint_new(
        resolver->upstream->name, resolved->config->shard, resolved_endpoint_name(resolved), queue);
    if (!endpoint)
        return NULL;
    endpoint->stats =
        predecessor ? endpoint_stats_retain(predecessor->endpoint->stats) : endpoint_stats_new();
    if (!endpoint->stats) {
        endpoint_release(endpoint);
        return NULL;
    }
    endpoint->address = resolved->address;
    endpoint->host = resolved->host ? host_retain(resolved->host) : NULL;
    endpoint->port = resolved->config->address.location.port;
    endpoint->settings = settings_for(resolver, resolved);
    tls_context_retain(endpoint->settings.tls);
    request_edits_retain(endpoint->settings.edits);
    if (resolver->config->health_check.is_on && !is_known_healthy(predecessor))
        endpoint_set_health_status(endpoint, HEALTH_STATUS_UNKNOWN, NULL);
    return endpoint;
}

static bool track(struct upstream_resolver *resolver, const struct resolved_endpoint *resolved,
                  struct predecessors *predecessors, struct tracked_endpoint *out) {
    struct tracked_endpoint *predecessor = take_predecessor(predecessors, resolved);
    struct slot_queue *queue;
    if (!find_slot_queue(resolver, resolved, predecessor, &queue))
        return false;
    if (predecessor)
        predecessor->successor = out;
    out->owns_device = queue && !resolved->config->device;
    out->endpoint = predecessor && can_reuse(predecessor->endpoint, resolver, resolved, queue)
                        ? endpoint_retain(predecessor->endpoint)
                        : create_endpoint(resolver, resolved, predecessor, queue);
    slot_queue_release(queue);
    if (out->endpoint && resolved_endpoint_is_missing(resolved))
        endpoint_set_health_status(out->endpoint, HEALTH_STATUS_UNHEALTHY,
                                   resolved->missing_reason);
    return out->endpoint != NULL;
}

/* Duplicate servers. */

static bool was_distinct(const struct predecessors *predecessors,
                         const struct resolved_endpoint *resolved) {
    for (size_t i = 0; i < LENGTH(predecessors->by_is_missing); i++) {
        const struct tracked_endpoint *last = name_table_find(
            &predecessors->by_is_missing[i], text_of(resolved_endpoint_name(resolved)));
        if (last && last->was_distinct)
            return true;
    }
    return false;
}

static bool are_all_resolved(const struct resolved_endpoint *list, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (list[i].host && !host_read(list[i].host, 0).count)
            return false;
    return true;
}

/* A name that used to be a distinct server, and now has another's address, is an unreachable shard
 * whose address was reused. A fan-out must count it as failed, so it becomes a missing endpoint.
 * So does a name that shares only some of its addresses. */
static void keep_ambiguous_duplicate(const struct upstream_resolver *resolver,
                                     struct resolved_endpoint *resolved, bool used_to_differ) {
    if (!resolved->original)
        return;
    resolved->may_differ |= used_to_differ;
    if (!resolved->may_differ || !resolver->config->has_fanout)
        return;
    resolved->host = NULL;
    snprintf(resolved->missing_reason, sizeof resolved->missing_reason,
             "it shares an address with %.60s, so they may be one server",
             resolved_endpoint_name(resolved->original));
    resolved->original = NULL;
    resolved->may_differ = false;
}

/* Publishing the new endpoint set. */

static void start_health_check(struct upstream_resolver *resolver, struct tracked_endpoint *entry) {
    const struct health_check_config *check = &resolver->config->health_check;
    const struct resolver_context *context = &resolver->context;
    if (entry->checker || endpoint_is_missing(entry->endpoint))
        return;
    if (check->is_on)
        entry->checker =
            health_checker_start(context->loop, resolver->upstream, entry->endpoint,
                                 &check->settings, context->on_health_change, context->argument);
    if (!entry->checker)
        endpoint_set_health_status(entry->endpoint, HEALTH_STATUS_HEALTHY, NULL);
}

/* Takes `endpoint_set`. If it differs from the current set, publishes it and returns true. */
static bool publish(struct upstream_resolver *resolver, struct endpoint_set *endpoint_set) {
    struct endpoint_set *previous =
        resolver->count ? upstream_endpoint_set(resolver->upstream) : NULL;
    bool has_changed = !previous || !endpoint_set_equals(previous, endpoint_set);
    endpoint_set_release(previous);
    if (!has_changed) {
        endpoint_set_release(endpoint_set);
        return false;
    }
    size_t found = 0;
    for (size_t i = 0; i < endpoint_set->count; i++)
        found += !endpoint_is_missing(endpoint_set->entries[i].endpoint);
    if (resolver->config->discovers)
        log_line("upstream %s has %zu endpoint%s%s", resolver->upstream->name, found,
                 found == 1 ? "" : "s", found < endpoint_set->count ? ", which is too few" : "");
    resolver->upstream->disturbed_ns = loop_now(resolver->context.loop);
    upstream_publish(resolver->upstream, endpoint_set);
    return true;
}

/* Marks each dropped duplicate unhealthy, because a fan-out in flight may be waiting for it. */
static void drop_duplicates(const struct upstream_resolver *resolver,
                            const struct resolved_endpoint *list, size_t count,
                            struct predecessors *predecessors) {
    for (size_t i = 0, logged = 0; i < count; i++) {
        if (!list[i].original)
            continue;
        struct tracked_endpoint *predecessor = take_predecessor(predecessors, &list[i]);
        if (logged++ < MAX_DUPLICATES_LOGGED)
            log_line("upstream %s: %s is the same server as %s, and counts once",
                     resolver->upstream->name, resolved_endpoint_name(&list[i]),
                     resolved_endpoint_name(list[i].original));
        if (predecessor)
            endpoint_set_health_status(predecessor->endpoint, HEALTH_STATUS_UNHEALTHY,
                                       "it repeats another endpoint");
    }
}

static void log_rivals(const struct upstream_resolver *resolver,
                       const struct resolved_endpoint *list, size_t count) {
    for (size_t i = 0, logged = 0; i < count && logged < MAX_DUPLICATES_LOGGED; i++) {
        if (!list[i].rival)
            continue;
        logged++;
        log_line("upstream %s: shard %s: %s is down: %s", resolver->upstream->name,
                 list[i].config->shard, resolved_endpoint_name(&list[i]), list[i].missing_reason);
    }
}

/* Returns what `predecessors->shards` has for the entry's shard in the new set, or NULL. */
static struct tracked_endpoint *find_new_shard(const struct predecessors *predecessors,
                                               const struct tracked_endpoint *entry) {
    const char *shard = entry->successor ? entry->successor->endpoint->shard : NULL;
    return shard ? name_table_find(&predecessors->shards, text_of(shard)) : NULL;
}

/* A fan-out in flight keeps using the replicas of a shard that has been removed or renamed. It must
 * not use a server that has joined the replicas of another shard, and so holds that shard's data. A
 * name that passes to entirely different servers counts as a rename. */
static void disable_moved_replicas(const struct upstream_resolver *resolver,
                                   const struct predecessors *predecessors) {
    if (!resolver->count)
        return;
    const struct tracked_endpoint *end = resolver->entries + resolver->count;
    for (const struct tracked_endpoint *entry = resolver->entries; entry < end; entry++) {
        struct tracked_endpoint *shard = find_new_shard(predecessors, entry);
        if (shard && shard_names_equal(shard->endpoint->shard, entry->endpoint->shard))
            shard->keeps_a_replica = true;
    }
    for (const struct tracked_endpoint *entry = resolver->entries; entry < end; entry++) {
        const struct tracked_endpoint *shard = find_new_shard(predecessors, entry);
        if (shard && shard->keeps_a_replica &&
            !shard_names_equal(shard->endpoint->shard, entry->endpoint->shard))
            endpoint_set_health_status(entry->endpoint, HEALTH_STATUS_UNHEALTHY,
                                       "it has moved to another shard");
    }
}

static void replace_entries(struct upstream_resolver *resolver, struct tracked_endpoint *entries,
                            size_t count) {
    for (size_t i = 0; i < resolver->count; i++) {
        struct tracked_endpoint *entry = &resolver->entries[i];
        if (entry->successor && entry->successor->endpoint == entry->endpoint) {
            entry->successor->checker = entry->checker;
            entry->checker = NULL;
        }
    }
    entries_free(resolver->entries, resolver->count);
    resolver->entries = entries;
    resolver->count = count;
    for (size_t i = 0; i < count; i++) {
        struct slot_queue_settings own = own_queue_settings(resolver, entries[i].endpoint->name);
        if (entries[i].owns_device)
            slot_queue_configure(device_endpoint_slots(entries[i].endpoint), &own);
        start_health_check(resolver, &entries[i]);
    }
}

/* Rebuilds the endpoint set. Returns false after logging that memory ran out. */
static bool update(struct upstream_resolver *resolver) {
    size_t count = 0;
    struct resolved_endpoint *list = resolved_endpoints_list(resolver->config, &count);
    struct tracked_endpoint *entries = list ? calloc(count, sizeof *entries) : NULL;
    struct endpoint_set *endpoint_set =
        entries ? endpoint_set_new(&resolver->config->balancing, count) : NULL;
    struct predecessors predecessors;
    bool is_ready = predecessors_init(&predecessors, resolver) && endpoint_set;
    size_t tracked = 0;
    bool is_resolved = is_ready && are_all_resolved(list, count);
    for (struct resolved_endpoint *resolved = list; is_ready && resolved < list + count;
         resolved++) {
        bool used_to_differ = resolved->host && was_distinct(&predecessors, resolved);
        bool is_distinct =
            resolved->host && is_resolved && !resolved->original && resolver->config->may_fan_out;
        keep_ambiguous_duplicate(resolver, resolved, used_to_differ);
        if (resolved->original && resolver->config->has_fanout)
            continue;
        if (!(is_ready = track(resolver, resolved, &predecessors, &entries[tracked])))
            break;
        struct endpoint_entry *entry = &endpoint_set->entries[endpoint_set->count++];
        entries[tracked].was_distinct = used_to_differ || is_distinct;
        entry->endpoint = endpoint_retain(entries[tracked++].endpoint);
        entry->is_duplicate = resolved->original && !resolved->may_differ;
        entry->may_be_duplicate = resolved->may_differ;
    }
    is_ready = is_ready && endpoint_set_index_devices(endpoint_set);
    if (is_ready) {
        bool has_changed = publish(resolver, endpoint_set);
        if (has_changed && resolver->config->has_fanout)
            drop_duplicates(resolver, list, count, &predecessors);
        if (has_changed)
            log_rivals(resolver, list, count);
        disable_moved_replicas(resolver, &predecessors);
        replace_entries(resolver, entries, tracked);
    } else {
        log_line("upstream %s keeps its endpoints: out of memory", resolver->upstream->name);
        entries_free(entries, tracked);
        endpoint_set_release(endpoint_set);
    }
    predecessors_fini(&predecessors);
    free(list);
    return is_ready;
}

bool upstream_resolver_depends_on(const struct upstream_config *config,
                                  const struct endpoint_config *endpoint) {
    return endpoint->discover.text ||
           (endpoint->host && config->may_fan_out && config->endpoints.count > 1);
}

bool upstream_resolver_has_checked_health(const struct upstream_resolver *resolver) {
    for (size_t i = 0; i < resolver->count; i++)
        if (endpoint_health_status(resolver->entries[i].endpoint, NULL) == HEALTH_STATUS_UNKNOWN)
            return false;
    return true;
}

void upstream_resolver_refresh(struct upstream_resolver *resolver) {
    const struct upstream_config *config = resolver->config;
    bool may_have_changed = false;
    for (size_t i = 0; i < config->endpoints.count && !may_have_changed; i++)
        may_have_changed = upstream_resolver_depends_on(config, &config->endpoints.at[i]);
    if (may_have_changed)
        update(resolver);
    for (size_t i = 0; i < resolver->count; i++)
        health_checker_refresh(resolver->entries[i].checker);
}

bool upstream_resolver_configure(struct upstream_resolver *resolver,
                                 const struct upstream_config *config) {
    if (resolver->config == config)
        return true;
    resolver->config = config;
    for (size_t i = 0; i < resolver->count; i++) {
        struct tracked_endpoint *entry = &resolver->entries[i];
        if (entry->checker && config->health_check.is_on) {
            health_checker_configure(entry->checker, &config->health_check.settings);
        } else {
            health_checker_stop(entry->checker);
            entry->checker = NULL;
        }
    }
    return update(resolver);
}

struct upstream_resolver *upstream_resolver_new(struct resolver_context context,
                                                const struct upstream_config *config) {
    struct upstream_resolver *resolver = malloc(sizeof *resolver);
    if (!resolver)
        return NULL;
    *resolver = (struct upstream_resolver){
        .context = context,
        .config = config,
        .upstream = upstream_new(config->item.name, config->connections.protocol)};
    if (resolver->upstream && update(resolver))
        return resolver;
    upstream_resolver_free(resolver);
    return NULL;
}

void upstream_resolver_free(struct upstream_resolver *resolver) {
    /* Calls may still wait for these endpoints, and no check is left to mark them healthy. */
    for (size_t i = 0; i < resolver->count; i++)
        if (resolver->entries[i].checker)
            endpoint_set_health_status(resolver->entries[i].endpoint, HEALTH_STATUS_HEALTHY, NULL);
    entries_free(resolver->entries, resolver->count);
    upstream_release(resolver->upstream);
    free(resolver);
}
