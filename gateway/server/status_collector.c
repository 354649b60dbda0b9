#include "gateway/server/status_collector.h"

#include "engine/engine.h"
#include "engine/slots/device_endpoint.h"
#include "gateway/config/certificates.h"
#include "gateway/server/state.h"
#include "rpc/base/budget.h"
#include "rpc/base/name_table.h"

#include <stdio.h>

/* Each function here returns false, or NULL, when memory runs out. */

struct builder {
    struct arena *arena;
    struct device_status **next_device;
    struct name_table device_names;
};

/* Prometheus refuses two series with the same labels. Yet the endpoints that `expect` misses all
 * have one name, and a file may list an address twice. `taken` counts the uses of each name. */
static const char *make_unique(struct builder *builder, struct name_table *taken,
                               const char *prefix, const char *name) {
    size_t size = strlen(prefix) + strlen(name) + sizeof "/ #" + NUMBER_TEXT_SIZE;
    char *unique = arena_allocate(builder->arena, size, 1);
    size_t *own_uses = arena_allocate(builder->arena, 1, sizeof *own_uses);
    if (!unique || !own_uses)
        return NULL;
    char *end = unique + sprintf(unique, "%s%s%s", prefix, *prefix ? "/" : "", name);
    size_t *uses = name_table_find(taken, text_of(unique));
    while (uses && name_table_find(taken, text_of(unique)))
        sprintf(end, " #%zu", ++*uses);
    *own_uses = 1;
    return name_table_add(taken, text_of(unique), own_uses) ? unique : NULL;
}

static struct device_status *append_device(struct builder *builder, const char *upstream,
                                           const char *name) {
    struct device_status *device = arena_allocate(builder->arena, 1, sizeof *device);
    if (!device || !(device->name = make_unique(builder, &builder->device_names, upstream, name)))
        return NULL;
    *builder->next_device = device;
    builder->next_device = &device->next;
    return device;
}

/* `upstream` is empty for a device that has a name of its own. */
static struct device_status *add_device(struct builder *builder, const char *upstream,
                                        struct slot_queue *device) {
    struct slot_queue_settings settings = slot_queue_settings(device);
    struct slot_queue_load load = slot_queue_load(device);
    struct device_status *added = append_device(builder, upstream, settings.name);
    if (!added)
        return NULL;
    added->slots = settings.slots;
    added->queue_limit = settings.queue_limit;
    added->running = load.running;
    added->queued = load.queued;
    histogram_add(&added->waits, slot_queue_waits(device));
    return added;
}

static bool add_named_devices(struct builder *builder, struct gateway *gateway) {
    const struct config *config = gateway->snapshot->config;
    for (size_t i = 0; i < config->devices.count; i++) {
        struct slot_queue *device =
            slot_registry_find(&gateway->discovery.devices, config->devices.at[i].item.name);
        if (device && !add_device(builder, "", device))
            return false;
    }
    return true;
}

static bool add_local_devices(struct builder *builder, struct engine *engine) {
    struct device_report reports[ENGINE_MOST_DEVICES];
    size_t count = engine_list_devices(engine, reports);
    for (const struct device_report *report = reports; report < reports + count; report++) {
        struct device_status *added = append_device(builder, "", report->name);
        if (!added)
            return false;
        *added = (struct device_status){.name = added->name,
                                        .slots = report->slots,
                                        .queue_limit = report->queue_limit,
                                        .running = report->running,
                                        .queued = report->queued,
                                        .has_memory = true,
                                        .memory_bytes = report->memory_bytes,
                                        .used_bytes = report->used_bytes,
                                        .pinned_bytes = report->pinned_bytes};
        histogram_add(&added->waits, report->waits);
    }
    return true;
}

static bool name_device(struct builder *builder, struct gateway *gateway, const char *upstream,
                        struct slot_queue *device, const char **out) {
    if (!device)
        return true;
    *out = slot_queue_settings(device).name;
    if (slot_registry_find(&gateway->discovery.devices, *out) == device)
        return true;
    const struct device_status *own = add_device(builder, upstream, device);
    *out = own ? own->name : NULL;
    return own != NULL;
}

static bool add_upstream(struct builder *builder, struct gateway *gateway,
                         struct upstream *upstream, struct upstream_status *out) {
    struct endpoint_set *endpoint_set = upstream_endpoint_set(upstream);
    struct name_table names = {0};
    *out = (struct upstream_status){
        upstream->name, arena_allocate(builder->arena, endpoint_set->count, sizeof *out->endpoints),
        endpoint_set->count};
    bool is_ok = out->endpoints != NULL;
    for (size_t i = 0; i < endpoint_set->count && is_ok; i++) {
        struct endpoint *endpoint = endpoint_set->entries[i].endpoint;
        struct endpoint_status *status = &out->endpoints[i];
        status->name = make_unique(builder, &names, "", endpoint->name);
        status->health = endpoint_health(endpoint);
        is_ok = status->name && name_device(builder, gateway, upstream->name,
                                            device_endpoint_slots(endpoint), &status->device);
    }
    name_table_fini(&names);
    endpoint_set_release(endpoint_set);
    return is_ok;
}

static bool add_upstreams_and_devices(struct status_report *report, struct gateway *gateway) {
    struct builder builder = {.arena = &report->arena, .next_device = &report->devices};
    report->upstream_count = gateway->snapshot->config->upstreams.count;
    report->upstreams =
        arena_allocate(builder.arena, report->upstream_count + 1, sizeof *report->upstreams);
    bool is_ok = report->upstreams && add_named_devices(&builder, gateway) &&
                 add_local_devices(&builder, gateway->engine);
    for (size_t i = 0; i < report->upstream_count && is_ok; i++)
        is_ok =
            add_upstream(&builder, gateway, gateway->snapshot->upstreams[i], &report->upstreams[i]);
    name_table_fini(&builder.device_names);
    return is_ok;
}

static bool add_routes(struct status_report *report, const struct stats_store *stats) {
    report->route_count = stats_store_route_count(stats);
    report->routes = arena_allocate(&report->arena, report->route_count, sizeof *report->routes);
    for (size_t i = 0; report->routes && i < report->route_count; i++)
        stats_store_read(stats, i, &report->routes[i]);
    return report->routes != NULL;
}

struct certificate_list {
    struct arena *arena;
    struct certificate_status **next;
    struct name_table paths;
    bool is_broken;
};

static void add_certificate(const struct certificate_file *file, void *argument) {
    struct certificate_list *list = argument;
    if (file->certificates.file == TLS_FILE_CA ||
        name_table_find(&list->paths, text_of(file->path)))
        return;
    struct certificate_status *added = arena_allocate(list->arena, 1, sizeof *added);
    if (!added || !name_table_add(&list->paths, text_of(file->path), added)) {
        list->is_broken = true;
        return;
    }
    *added = (struct certificate_status){NULL, file->path, tls_earliest_expiry(file->certificates)};
    *list->next = added;
    list->next = &added->next;
}

static bool add_certificates(struct status_report *report, const struct config *config) {
    struct certificate_list list = {.arena = &report->arena, .next = &report->certificates};
    config_each_certificate_file(config, add_certificate, &list);
    name_table_fini(&list.paths);
    return !list.is_broken;
}

bool status_collect(void *argument, struct status_report *report) {
    struct gateway *gateway = argument;
    *report = (struct status_report){.is_draining = gateway->state != GATEWAY_SERVING,
                                     .uptime_ns = loop_now(gateway->loop) - gateway->started_ns,
                                     .workers = gateway->reactor_count,
                                     .buffered_bytes = budget_used(),
                                     .dropped_log_lines = log_writer_dropped(gateway->access_log),
                                     .reloads = gateway->reloads,
                                     .handshakes = handshakes_read()};
    for (size_t i = 0; i < gateway->reactor_count; i++)
        report->connections += reactor_connection_count(gateway->reactors[i]);
    return add_routes(report, gateway->snapshot->stats) &&
           add_certificates(report, gateway->snapshot->config) &&
           add_upstreams_and_devices(report, gateway);
}
