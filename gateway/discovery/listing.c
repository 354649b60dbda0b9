#include "gateway/discovery/listing.h"

#include "engine/slots/queued_call.h"
#include "gateway/discovery/vacancies.h"
#include "rpc/base/log.h"

#include <stdlib.h>

enum { MOST_DUPLICATES_LOGGED = 8 };

/* One backend of the latest roster. */
struct listed {
    struct endpoint *endpoint;      /* A reference. */
    struct health_checker *checker; /* Or NULL. */
    bool owns_device;               /* From the `slots` shorthand. */
    bool was_distinct;              /* At some time, its name has stood for a server of its own. */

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
        health_checker_stop(entries[i].checker);
        endpoint_release(entries[i].endpoint);
    }
    free(entries);
}

static bool is_missing(const struct endpoint *endpoint) {
    return !endpoint->host && endpoint->address.length == 0;
}

/* Filling a vacancy. */

static bool predecessors_init(struct predecessors *predecessors, struct listing *listing) {
    *predecessors = (struct predecessors){0};
    for (size_t i = listing->count; i--;) {
        struct listed *entry = &listing->entries[i];
        struct name_table *table = &predecessors->by_is_missing[is_missing(entry->endpoint)];
        struct listed *last = name_table_find(table, text_of(entry->endpoint->name));
        entry->heir = NULL;
        entry->namesake = last ? last->heirless : NULL;
        (last ? last : entry)->heirless = entry;
        if (!last && !name_table_add(table, text_of(entry->endpoint->name), entry))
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

static struct slot_queue_settings own_device(const struct listing *listing, const char *name) {
    struct slot_queue_settings settings = listing->config->own_devices;
    settings.name = name;
    return settings;
}

/* Sets a reference, or NULL if it needs no device. False when memory runs out. */
static bool find_device(struct listing *listing, const struct vacancy *vacancy,
                        const struct listed *predecessor, struct slot_queue **out) {
    struct slot_queue_settings own = own_device(listing, vacancy_name(vacancy));
    const struct device_config *named = vacancy->config->device;
    *out = NULL;
    if (vacancy_is_missing(vacancy) || (!named && !own.slots))
        return true;
    if (!named && !(predecessor && predecessor->owns_device))
        return (*out = slot_queue_new(&own)) != NULL;
    struct slot_queue *device =
        named ? slot_registry_get(&listing->directory->devices, &named->settings)
              : device_endpoint_slots(predecessor->endpoint);
    return device && (*out = slot_queue_retain(device));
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

static bool still_fits(const struct endpoint *endpoint, const struct listing *listing,
                       const struct vacancy *vacancy, const struct slot_queue *device) {
    struct connection_settings settings = settings_for(listing, vacancy);
    return endpoint->host == vacancy->host && device_endpoint_slots(endpoint) == device &&
           address_equals(&endpoint->address, &vacancy->address) &&
           connection_settings_equal(&endpoint->settings, &settings);
}

static bool has_passed_its_check(const struct listed *entry) {
    char unused[CAUSE_SIZE];
    return entry && entry->checker &&
           endpoint_health_status(entry->endpoint, unused) == HEALTH_STATUS_HEALTHY;
}

/* Were all untried after a reload, calls would go to those that are known to be unfit as well. */
static struct endpoint *hire(const struct listing *listing, const struct vacancy *vacancy,
                             const struct listed *predecessor, struct slot_queue *device) {
    struct endpoint *endpoint =
        device_endpoint_new(listing->upstream->name, vacancy_name(vacancy), device);
    if (!endpoint)
        return NULL;
    endpoint->address = vacancy->address;
    endpoint->host = vacancy->host ? host_retain(vacancy->host) : NULL;
    endpoint->port = vacancy->config->address.location.port;
    endpoint->settings = settings_for(listing, vacancy);
    tls_context_retain(endpoint->settings.tls);
    request_edits_retain(endpoint->settings.edits);
    if (listing->config->health_check.is_on && !has_passed_its_check(predecessor))
        endpoint_set_health_status(endpoint, HEALTH_STATUS_UNKNOWN, NULL);
    return endpoint;
}

static bool fill(struct listing *listing, const struct vacancy *vacancy,
                 struct predecessors *predecessors, struct listed *out) {
    struct listed *predecessor = take_predecessor(predecessors, vacancy);
    struct slot_queue *device;
    if (!find_device(listing, vacancy, predecessor, &device))
        return false;
    if (predecessor)
        predecessor->heir = out;
    out->owns_device = device && !vacancy->config->device;
    out->endpoint = predecessor && still_fits(predecessor->endpoint, listing, vacancy, device)
                        ? endpoint_retain(predecessor->endpoint)
                        : hire(listing, vacancy, predecessor, device);
    slot_queue_release(device);
    if (out->endpoint && vacancy_is_missing(vacancy))
        endpoint_set_health_status(out->endpoint, HEALTH_STATUS_UNHEALTHY, vacancy->absence);
    return out->endpoint != NULL;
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
    if (entry->checker || is_missing(entry->endpoint))
        return;
    if (check->is_on)
        entry->checker =
            health_checker_start(directory->loop, listing->upstream, entry->endpoint,
                                 &check->settings, directory->on_news, directory->argument);
    if (!entry->checker)
        endpoint_set_health_status(entry->endpoint, HEALTH_STATUS_HEALTHY, NULL);
}

/* Whether the roster was news. */
static bool publish(struct listing *listing, struct endpoint_set *endpoint_set) {
    struct endpoint_set *previous =
        listing->count ? upstream_endpoint_set(listing->upstream) : NULL;
    bool is_news = !previous || !endpoint_set_equals(previous, endpoint_set);
    endpoint_set_release(previous);
    if (!is_news) {
        endpoint_set_release(endpoint_set);
        return false;
    }
    size_t found = 0;
    for (size_t i = 0; i < endpoint_set->count; i++)
        found += !is_missing(endpoint_set->entries[i].endpoint);
    if (listing->config->discovers)
        log_line("upstream %s has %zu endpoint%s%s", listing->upstream->name, found,
                 found == 1 ? "" : "s", found < endpoint_set->count ? ", which is too few" : "");
    listing->upstream->disturbed_ns = loop_now(listing->directory->loop);
    upstream_publish(listing->upstream, endpoint_set);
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
                     listing->upstream->name, vacancy_name(&vacancies[i]),
                     vacancy_name(vacancies[i].original));
        if (predecessor)
            endpoint_set_health_status(predecessor->endpoint, HEALTH_STATUS_UNHEALTHY,
                                       "it repeats another endpoint");
    }
}

static void succeed(struct listing *listing, struct listed *entries, size_t count) {
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *entry = &listing->entries[i];
        if (entry->heir && entry->heir->endpoint == entry->endpoint) {
            entry->heir->checker = entry->checker;
            entry->checker = NULL;
        }
    }
    entries_free(listing->entries, listing->count);
    listing->entries = entries;
    listing->count = count;
    for (size_t i = 0; i < count; i++) {
        struct slot_queue_settings own = own_device(listing, entries[i].endpoint->name);
        if (entries[i].owns_device)
            slot_queue_configure(device_endpoint_slots(entries[i].endpoint), &own);
        start_checking(listing, &entries[i]);
    }
}

/* False after logging that memory ran out. */
static bool listing_update(struct listing *listing) {
    size_t count = 0;
    struct vacancy *vacancies = vacancies_list(listing->config, &count);
    struct listed *entries = vacancies ? calloc(count, sizeof *entries) : NULL;
    struct endpoint_set *endpoint_set =
        entries ? endpoint_set_new(&listing->config->balancing, count) : NULL;
    struct predecessors predecessors;
    bool is_ready = predecessors_init(&predecessors, listing) && endpoint_set;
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
        struct endpoint_entry *entry = &endpoint_set->entries[endpoint_set->count++];
        entries[filled].was_distinct = was_own || is_own;
        entry->endpoint = endpoint_retain(entries[filled++].endpoint);
        entry->is_repeat = vacancy->original && !vacancy->may_differ;
        entry->may_be_repeat = vacancy->may_differ;
    }
    is_ready = is_ready && endpoint_set_index_devices(endpoint_set);
    if (is_ready) {
        if (publish(listing, endpoint_set) && listing->config->has_fanout)
            drop_duplicates(listing, vacancies, count, &predecessors);
        succeed(listing, entries, filled);
    } else {
        log_line("upstream %s keeps its endpoints: out of memory", listing->upstream->name);
        entries_free(entries, filled);
        endpoint_set_release(endpoint_set);
    }
    predecessors_fini(&predecessors);
    free(vacancies);
    return is_ready;
}

bool listing_depends_on(const struct upstream_config *config,
                        const struct endpoint_config *endpoint) {
    return endpoint->discover.text ||
           (endpoint->host && config->is_broadcast_to && config->endpoints.count > 1);
}

void listing_refresh(struct listing *listing) {
    const struct upstream_config *config = listing->config;
    bool may_have_changed = false;
    for (size_t i = 0; i < config->endpoints.count && !may_have_changed; i++)
        may_have_changed = listing_depends_on(config, &config->endpoints.at[i]);
    if (may_have_changed)
        listing_update(listing);
    for (size_t i = 0; i < listing->count; i++)
        health_checker_refresh(listing->entries[i].checker);
}

bool listing_configure(struct listing *listing, const struct upstream_config *config) {
    if (listing->config == config)
        return true;
    listing->config = config;
    for (size_t i = 0; i < listing->count; i++) {
        struct listed *entry = &listing->entries[i];
        if (entry->checker && config->health_check.is_on) {
            health_checker_configure(entry->checker, &config->health_check.settings);
        } else {
            health_checker_stop(entry->checker);
            entry->checker = NULL;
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
                         .upstream = upstream_new(config->item.name, config->connections.protocol)};
    if (listing->upstream && listing_update(listing))
        return listing;
    listing_free(listing);
    return NULL;
}

void listing_free(struct listing *listing) {
    /* Calls may still wait for these backends, and no check is left to change a verdict. */
    for (size_t i = 0; i < listing->count; i++)
        if (listing->entries[i].checker)
            endpoint_set_health_status(listing->entries[i].endpoint, HEALTH_STATUS_HEALTHY, NULL);
    entries_free(listing->entries, listing->count);
    upstream_release(listing->upstream);
    free(listing);
}
