#include "gateway/discovery/listing.h"

#include "engine/slots/dispatch.h"
#include "gateway/discovery/vacancies.h"
#include "rpc/base/log.h"

#include <stdlib.h>

enum { MOST_DUPLICATES_LOGGED = 8 };

/* One backend of the latest roster. */
struct listed {
    struct backend *backend; /* A reference. */
    struct probe *probe;     /* Or NULL. */
    bool owns_device;        /* From the `slots` shorthand. */
    bool was_distinct;       /* At some time, its name has stood for a server of its own. */

    /* During an update. */
    struct listed *heir;     /* Who takes its place. */
    struct listed *namesake; /* The next of its name. */
    struct listed *heirless; /* In the last of its name: the first of them that has no heir. */
};

/* The last entry of each name. Those that DNS has not listed are kept apart. */
struct predecessors {
    struct name_table by_is_missing[2];
};

static void entries_free(struct listed *entries, size_t count) {
    for (size_t i = 0; i < count; i++) {
        probe_stop(entries[i].probe);
        backend_release(entries[i].backend);
    }
    free(entries);
}

static bool is_missing(const struct backend *backend) {
    return !backend->host && backend->address.length == 0;
}

/* Filling a vacancy. */

static bool predecessors_init(struct predecessors *predecessors, struct listing *listing) {
    *predecessors = (struct predecessors){0};
    for (size_t i = listing->count; i--;) {
        struct listed *entry = &listing->entries[i];
        struct name_table *table = &predecessors->by_is_missing[is_missing(entry->backend)];
        struct listed *last = name_table_find(table, text_of(entry->backend->name));
        entry->heir = NULL;
        entry->namesake = last ? last->heirless : NULL;
        (last ? last : entry)->heirless = entry;
        if (!last && !name_table_add(table, text_of(entry->backend->name), entry))
            return false;
    }
    return true;
}

static void predecessors_fini(struct predecessors *predecessors) {
    for (size_t i = 0; i < LENGTH(predecessors->by_is_missing); i++)
        name_table_fini(&predecessors->by_is_missing[i]);
}

static struct listed *take_predecessor(struct predecessors *predecessors,
                                       const struct vacancy *vacancy) {
    struct listed *last = name_table_find(&predecessors->by_is_missing[vacancy_is_missing(vacancy)],
                                          text_of(vacancy_name(vacancy)));
    struct listed *taken = last ? last->heirless : NULL;
    if (taken)
        last->heirless = taken->namesake;
    return taken;
}

static struct device_settings own_device(const struct listing *listing, const char *name) {
    struct device_settings settings = listing->config->own_devices;
    settings.name = name;
    return settings;
}

/* Sets a reference, or NULL if it needs no device. False when memory runs out. */
static bool find_device(struct listing *listing, const struct vacancy *vacancy,
                        const struct listed *predecessor, struct device **out) {
    struct device_settings own = own_device(listing, vacancy_name(vacancy));
    const struct device_config *named = vacancy->config->device;
    *out = NULL;
    if (vacancy_is_missing(vacancy) || (!named && !own.slots))
        return true;
    if (!named && !(predecessor && predecessor->owns_device))
        return (*out = device_new(&own)) != NULL;
    struct device *device = named ? registry_device(&listing->directory->devices, &named->settings)
                                  : worker_device(predecessor->backend);
    return device && (*out = device_retain(device));
}

static struct connection_settings settings_for(const struct listing *listing,
                                               const struct vacancy *vacancy) {
    struct connection_settings settings = listing->config->connections;
    const char *given = listing->config->tls.server_name;
    char storage[INET6_ADDRSTRLEN];
    struct text name =
        given ? text_of(given) : location_host(&vacancy->config->address.location, storage);
    if (settings.tls)
        snprintf(settings.server_name, sizeof settings.server_name, "%.*s", TEXT_ARGS(name));
    return settings;
}

static bool still_fits(const struct backend *backend, const struct listing *listing,
                       const struct vacancy *vacancy, const struct device *device) {
    struct connection_settings settings = settings_for(listing, vacancy);
    return backend->host == vacancy->host && worker_device(backend) == device &&
           address_equals(&backend->address, &vacancy->address) &&
           connection_settings_equal(&backend->settings, &settings);
}

static bool has_passed_its_check(const struct listed *entry) {
    char unused[CAUSE_SIZE];
    return entry && entry->probe && backend_verdict(entry->backend, unused) == VERDICT_FIT;
}

/* Were all untried after a reload, calls would go to those that are known to be unfit as well. */
static struct backend *hire(const struct listing *listing, const struct vacancy *vacancy,
                            const struct listed *predecessor, struct device *device) {
    struct backend *backend = worker_new(listing->cluster->name, vacancy_name(vacancy), device);
    if (!backend)
        return NULL;
    backend->address = vacancy->address;
    backend->host = vacancy->host ? host_retain(vacancy->host) : NULL;
    backend->port = vacancy->config->address.location.port;
    backend->settings = settings_for(listing, vacancy);
    tls_context_retain(backend->settings.tls);
    request_edits_retain(backend->settings.edits);
    if (listing->config->health_check.is_on && !has_passed_its_check(predecessor))
        backend_set_verdict(backend, VERDICT_UNTRIED, NULL);
    return backend;
}

static bool fill(struct listing *listing, const struct vacancy *vacancy,
                 struct predecessors *predecessors, struct listed *out) {
    struct listed *predecessor = take_predecessor(predecessors, vacancy);
    struct device *device;
    if (!find_device(listing, vacancy, predecessor, &device))
        return false;
    if (predecessor)
        predecessor->heir = out;
    out->owns_device = device && !vacancy->config->device;
    out->backend = predecessor && still_fits(predecessor->backend, listing, vacancy, device)
                       ? backend_retain(predecessor->backend)
                       : hire(listing, vacancy, predecessor, device);
    device_release(device);
    if (out->backend && vacancy_is_missing(vacancy))
        backend_set_verdict(out->backend, VERDICT_UNFIT, vacancy->absence);
    return out->backend != NULL;
}

/* Repeated servers. */

static bool was_distinct(const struct predecessors *predecessors, const struct vacancy *vacancy) {
    for (size_t i = 0; i < LENGTH(predecessors->by_is_missing); i++) {
        const struct listed *last =
            name_table_find(&predecessors->by_is_missing[i], text_of(vacancy_name(vacancy)));
        if (last && last->was_distinct)
            return true;
    }
    return false;
}

static bool are_all_resolved(const struct vacancy *vacancies, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (vacancies[i].host && !host_read(vacancies[i].host, 0).count)
            return false;
    return true;
}

/* A name that has been a server of its own and now has another's address is a shard that is out of
 * reach, as when an address is reused. A fan-out must count it as failed, and not forget it. */
static void judge_repeat(const struct listing *listing, struct vacancy *vacancy, bool was_own) {
    if (!vacancy->original)
        return;
    vacancy->may_differ |= was_own;
    if (!vacancy->may_differ || !listing->config->has_fanout)
        return;
    vacancy->host = NULL;
    snprintf(vacancy->absence, sizeof vacancy->absence,
             "it shares an address with %.60s, so they may be one server",
             vacancy_name(vacancy->original));
    vacancy->original = NULL;
    vacancy->may_differ = false;
}

/* Putting the new list in force. */

static void start_checking(struct listing *listing, struct listed *entry) {
    const struct health_check_config *check = &listing->config->health_check;
    struct directory *directory = listing->directory;
    if (entry->probe || is_missing(entry->backend))
        return;
    if (check->is_on)
        entry->probe = probe_start(directory->loop, listing->cluster, entry->backend,
                                   &check->settings, directory->on_news, directory->argument);
    if (!entry->probe)
        backend_set_verdict(entry->backend, VERDICT_FIT, NULL);
}

/* Whether the roster was news. */
static bool publish(struct listing *listing, struct roster *roster) {
    struct roster *previous = listing->count ? cluster_roster(listing->cluster) : NULL;
    bool is_news = !previous || !roster_equals(previous, roster);
    roster_release(previous);
    if (!is_news) {
        roster_release(roster);
        return false;
    }
    size_t found = 0;
    for (size_t i = 0; i < roster->count; i++)
        found += !is_missing(roster->seats[i].backend);
    if (listing->config->discovers)
        log_line("upstream %s has %zu endpoint%s%s", listing->cluster->name, found,
                 found == 1 ? "" : "s", found < roster->count ? ", which is too few" : "");
    listing->cluster->disturbed_ns = loop_now(listing->directory->loop);
    cluster_publish(listing->cluster, roster);
    return true;
}

/* A fan-out that is in flight may be waiting for a name that has turned out to repeat a server. */
static void drop_duplicates(const struct listing *listing, const struct vacancy *vacancies,
                            size_t count, struct predecessors *predecessors) {
    for (size_t i = 0, logged = 0; i < count; i++) {
        if (!vacancies[i].original)
            continue;
        struct listed *predecessor = take_predecessor(predecessors, &vacancies[i]);
        if (logged++ < MOST_DUPLICATES_LOGGED)
            log_line("upstream %s: %s is the same server as %s, and counts once",
                     listing->cluster->name, vacancy_name(&vacancies[i]),
                     vacancy_name(vacancies[i].original));
        if (predecessor)
            backend_set_verdict(predecessor->backend, VERDICT_UNFIT, "it repeats another endpoint");
    }
}

static void succeed(struct listing *listing, struct listed *entries, size_t count) {
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *entry = &listing->entries[i];
        if (entry->heir && entry->heir->backend == entry->backend) {
            entry->heir->probe = entry->probe;
            entry->probe = NULL;
        }
    }
    entries_free(listing->entries, listing->count);
    listing->entries = entries;
    listing->count = count;
    for (size_t i = 0; i < count; i++) {
        struct device_settings own = own_device(listing, entries[i].backend->name);
        if (entries[i].owns_device)
            device_configure(worker_device(entries[i].backend), &own);
        start_checking(listing, &entries[i]);
    }
}

/* False after logging that memory ran out. */
static bool listing_update(struct listing *listing) {
    size_t count = 0;
    struct vacancy *vacancies = vacancies_list(listing->config, &count);
    struct listed *entries = vacancies ? calloc(count, sizeof *entries) : NULL;
    struct roster *roster = entries ? roster_new(&listing->config->balancing, count) : NULL;
    struct predecessors predecessors;
    bool is_ready = predecessors_init(&predecessors, listing) && roster;
    size_t filled = 0;
    bool is_resolved = is_ready && are_all_resolved(vacancies, count);
    for (struct vacancy *vacancy = vacancies; is_ready && vacancy < vacancies + count; vacancy++) {
        bool was_own = vacancy->host && was_distinct(&predecessors, vacancy);
        bool is_own =
            vacancy->host && is_resolved && !vacancy->original && listing->config->is_broadcast_to;
        judge_repeat(listing, vacancy, was_own);
        if (vacancy->original && listing->config->has_fanout)
            continue;
        if (!(is_ready = fill(listing, vacancy, &predecessors, &entries[filled])))
            break;
        struct seat *seat = &roster->seats[roster->count++];
        entries[filled].was_distinct = was_own || is_own;
        seat->backend = backend_retain(entries[filled++].backend);
        seat->is_repeat = vacancy->original && !vacancy->may_differ;
        seat->may_be_repeat = vacancy->may_differ;
    }
    is_ready = is_ready && roster_index_devices(roster);
    if (is_ready) {
        if (publish(listing, roster) && listing->config->has_fanout)
            drop_duplicates(listing, vacancies, count, &predecessors);
        succeed(listing, entries, filled);
    } else {
        log_line("upstream %s keeps its endpoints: out of memory", listing->cluster->name);
        entries_free(entries, filled);
        roster_release(roster);
    }
    predecessors_fini(&predecessors);
    free(vacancies);
    return is_ready;
}

bool listing_depends_on(const struct upstream_config *upstream,
                        const struct endpoint_config *endpoint) {
    return endpoint->discover.text ||
           (endpoint->host && upstream->is_broadcast_to && upstream->endpoints.count > 1);
}

void listing_refresh(struct listing *listing) {
    const struct upstream_config *config = listing->config;
    bool may_have_changed = false;
    for (size_t i = 0; i < config->endpoints.count && !may_have_changed; i++)
        may_have_changed = listing_depends_on(config, &config->endpoints.at[i]);
    if (may_have_changed)
        listing_update(listing);
    for (size_t i = 0; i < listing->count; i++)
        probe_refresh(listing->entries[i].probe);
}

bool listing_configure(struct listing *listing, const struct upstream_config *config) {
    if (listing->config == config)
        return true;
    listing->config = config;
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *entry = &listing->entries[i];
        if (entry->probe && config->health_check.is_on) {
            probe_configure(entry->probe, &config->health_check.settings);
        } else {
            probe_stop(entry->probe);
            entry->probe = NULL;
        }
    }
    return listing_update(listing);
}

struct listing *listing_new(struct directory *directory, const struct upstream_config *config) {
    struct listing *listing = malloc(sizeof *listing);
    if (!listing)
        return NULL;
    *listing =
        (struct listing){.directory = directory,
                         .config = config,
                         .cluster = cluster_new(config->item.name, config->connections.protocol)};
    if (listing->cluster && listing_update(listing))
        return listing;
    listing_free(listing);
    return NULL;
}

void listing_free(struct listing *listing) {
    /* Calls may still wait for these backends, and no check is left to change a verdict. */
    for (size_t i = 0; i < listing->count; i++)
        if (listing->entries[i].probe)
            backend_set_verdict(listing->entries[i].backend, VERDICT_FIT, NULL);
    entries_free(listing->entries, listing->count);
    cluster_release(listing->cluster);
    free(listing);
}
