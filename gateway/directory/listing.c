#include "gateway/directory/listing.h"

#include "engine/dispatch.h"
#include "gateway/directory/vacancies.h"
#include "rpc/base/log.h"

#include <stdlib.h>

/* One backend of the latest roster. */
struct listed {
    struct backend *backend; /* A reference. */
    struct probe *probe;     /* Or NULL. */
    bool owns_device;        /* From the `slots` shorthand. */
    struct listed *heir;     /* During an update: who takes its place. */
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

/* Lists mostly keep their order, so the search goes on from the last find. */
static struct listed *find_predecessor(struct listing *listing, const struct vacancy *vacancy,
                                       size_t *cursor) {
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *entry = &listing->entries[(*cursor + i) % listing->count];
        if (!entry->heir && is_missing(entry->backend) == vacancy_is_missing(vacancy) &&
            strcmp(entry->backend->name, vacancy_name(vacancy)) == 0) {
            *cursor += i + 1;
            return entry;
        }
    }
    return NULL;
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

static struct backend *hire(const struct listing *listing, const struct vacancy *vacancy,
                            struct device *device) {
    struct backend *backend = worker_new(listing->cluster->name, vacancy_name(vacancy), device);
    if (!backend)
        return NULL;
    backend->address = vacancy->address;
    backend->host = vacancy->host ? host_retain(vacancy->host) : NULL;
    backend->port = vacancy->config->address.location.port;
    backend->settings = settings_for(listing, vacancy);
    tls_context_retain(backend->settings.tls);
    if (listing->config->health_check.is_on)
        backend_set_verdict(backend, VERDICT_UNTRIED, NULL);
    return backend;
}

static bool fill(struct listing *listing, const struct vacancy *vacancy, size_t *cursor,
                 struct listed *out) {
    struct listed *predecessor = find_predecessor(listing, vacancy, cursor);
    struct device *device;
    if (!find_device(listing, vacancy, predecessor, &device))
        return false;
    if (predecessor)
        predecessor->heir = out;
    out->owns_device = device && !vacancy->config->device;
    out->backend = predecessor && still_fits(predecessor->backend, listing, vacancy, device)
                       ? backend_retain(predecessor->backend)
                       : hire(listing, vacancy, device);
    device_drop(device);
    if (out->backend && vacancy_is_missing(vacancy))
        backend_set_verdict(out->backend, VERDICT_UNFIT, vacancy->absence);
    return out->backend != NULL;
}

/* Putting the new list in force. */

static void start_checking(struct listing *listing, struct listed *entry) {
    const struct health_check_config *check = &listing->config->health_check;
    struct directory *directory = listing->directory;
    if (entry->probe || is_missing(entry->backend))
        return;
    if (check->is_on)
        entry->probe = probe_start(directory->loop, entry->backend, &check->settings,
                                   directory->on_news, directory->argument);
    if (!entry->probe)
        backend_set_verdict(entry->backend, VERDICT_FIT, NULL);
}

static void publish(struct listing *listing, struct roster *roster) {
    struct roster *previous = listing->count ? cluster_roster(listing->cluster) : NULL;
    bool is_news = !previous || !roster_equals(previous, roster);
    roster_release(previous);
    if (!is_news) {
        roster_release(roster);
        return;
    }
    size_t found = 0;
    for (size_t i = 0; i < roster->count; i++)
        found += !is_missing(roster->seats[i].backend);
    if (listing->config->discovers)
        log_line("upstream %s has %zu endpoint%s%s", listing->cluster->name, found,
                 found == 1 ? "" : "s", found < roster->count ? ", which is too few" : "");
    listing->cluster->disturbed_ns = loop_now(listing->directory->loop);
    cluster_publish(listing->cluster, roster);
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

bool listing_update(struct listing *listing) {
    size_t count = 0, cursor = 0;
    struct vacancy *vacancies = vacancies_list(listing->config, &count);
    struct listed *entries = vacancies ? calloc(count, sizeof *entries) : NULL;
    struct roster *roster = entries ? roster_new(&listing->config->balancing, count) : NULL;
    for (size_t i = 0; i < listing->count; i++)
        listing->entries[i].heir = NULL;
    for (size_t i = 0; roster && i < count && fill(listing, &vacancies[i], &cursor, &entries[i]);
         i++)
        roster->seats[roster->count++].backend = backend_retain(entries[i].backend);
    free(vacancies);
    if (!roster || roster->count < count) {
        log_line("upstream %s keeps its endpoints: out of memory", listing->cluster->name);
        entries_free(entries, roster ? roster->count : 0);
        roster_release(roster);
        return false;
    }
    roster_index_devices(roster);
    publish(listing, roster);
    succeed(listing, entries, count);
    return true;
}

void listing_configure(struct listing *listing, const struct upstream_config *config) {
    if (listing->config == config)
        return;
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
    listing_update(listing);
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
    entries_free(listing->entries, listing->count);
    cluster_release(listing->cluster);
    free(listing);
}
