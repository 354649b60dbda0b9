#include "gateway/server/status_collector.h"

#include "engine/slots/device_endpoint.h"
#include "gateway/config/certificates.h"
#include "gateway/server/state.h"

/* Each function here returns false or NULL when memory runs out. */

struct builder {
    struct gateway *gateway;
    struct arena *arena;
    struct device_status **next_device;
    struct certificate_status **next_certificate;
    struct name_table device_names, certificate_paths;
    bool is_broken; /* Set by add_certificate, which cannot return an error. */
};

/* Prometheus rejects two series with the same labels, but endpoints that are missing from `expect`
 * share a name, and a file may list an address twice. `taken` counts the uses of each name. */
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

/* `upstream` is "" unless the device belongs to one endpoint. Returns the device's unique name. */
static const char *add_device(struct builder *builder, const char *upstream,
                              struct device_report report, bool has_memory) {
    struct device_status *device = arena_allocate(builder->arena, 1, sizeof *device);
    struct histogram *waits = arena_allocate(builder->arena, 1, sizeof *waits);
    if (!device || !waits)
        return NULL;
    histogram_add(waits, report.waits);
    report.waits = waits;
    report.name = make_unique(builder, &builder->device_names, upstream, report.name);
    *device = (struct device_status){.report = report, .has_memory = has_memory};
    *builder->next_device = device;
    builder->next_device = &device->next;
    return report.name;
}

static struct device_report report_of(struct slot_queue *queue) {
    struct slot_queue_settings settings = slot_queue_settings(queue);
    struct slot_queue_load load = slot_queue_load(queue);
    return (struct device_report){.name = settings.name,
                                  .slots = settings.slots,
                                  .queue_limit = settings.queue_limit,
                                  .running = load.running,
                                  .queued = load.queued,
                                  .waits = slot_queue_waits(queue)};
}

static bool add_named_devices(struct builder *builder, const struct config *config) {
    struct slot_registry *registry = &builder->gateway->discovery.devices;
    for (size_t i = 0; i < config->devices.count; i++) {
        struct slot_queue *queue = slot_registry_find(registry, config->devices.at[i].item.name);
        if (queue && !add_device(builder, "", report_of(queue), false))
            return false;
    }
    return true;
}

static bool add_local_devices(struct builder *builder, struct engine *engine) {
    struct device_report reports[ENGINE_MAX_DEVICES];
    size_t count = engine_list_devices(engine, reports);
    for (size_t i = 0; i < count; i++)
        if (!add_device(builder, "", reports[i], true))
            return false;
    return true;
}

/* Sets the name of an endpoint's device. Adds the device, unless add_named_devices has done so. */
static bool add_endpoint_device(struct builder *builder, const char *upstream,
                                struct slot_queue *queue, const char **name) {
    if (!queue)
        return true;
    *name = slot_queue_settings(queue).name;
    if (slot_registry_find(&builder->gateway->discovery.devices, *name) != queue)
        *name = add_device(builder, upstream, report_of(queue), false);
    return *name != NULL;
}

static bool add_upstream(struct builder *builder, struct upstream *upstream,
                         struct upstream_status *out) {
    struct endpoint_set *set = upstream_endpoint_set(upstream);
    struct name_table names = {0};
    *out = (struct upstream_status){.name = upstream->name, .endpoint_count = set->count};
    out->endpoints = arena_allocate(builder->arena, set->count, sizeof *out->endpoints);
    bool is_ok = out->endpoints != NULL;
    for (size_t i = 0; i < set->count && is_ok; i++) {
        struct endpoint *endpoint = set->entries[i].endpoint;
        struct slot_queue *queue = device_endpoint_slots(endpoint);
        struct endpoint_status *status = &out->endpoints[i];
        status->name = make_unique(builder, &names, "", endpoint->name);
        status->shard = endpoint->shard;
        endpoint_stats_read(endpoint->stats, &status->counters);
        status->health = endpoint_health(endpoint);
        is_ok = status->name && add_endpoint_device(builder, out->name, queue, &status->device);
    }
    name_table_fini(&names);
    endpoint_set_release(set);
    return is_ok;
}

static bool add_model(struct arena *arena, const struct model *model, struct model_status *out) {
    struct object_report object;
    model_report(model, &object);
    bool has_failed = object.status.code != RPC_OK;
    *out = (struct model_status){
        .name = arena_copy(arena, text_of(model->name)),
        .version = arena_copy(arena, text_of(model->version_name)),
        .failure = has_failed ? arena_copy(arena, status_message(&object.status)) : NULL,
        .is_loaded = object.devices != 0,
        .memory_bytes = object.layout.size,
        .succeeded = model->stats.timers[TIMER_SUCCESS].count,
        .failed = model->stats.timers[TIMER_FAIL].count,
        .runs = model->stats.execution_count};
    status_fini(&object.status);
    return out->name && out->version && (out->failure || !has_failed);
}

static bool add_models(struct status_report *report, struct engine *engine) {
    struct repository *repository = engine_models(engine);
    report->model_count = repository ? repository->count : 0;
    report->models = arena_allocate(&report->arena, report->model_count, sizeof *report->models);
    bool is_ok = report->models != NULL;
    for (size_t i = 0; repository && i < repository->count && is_ok; i++)
        is_ok = add_model(&report->arena, repository->models[i], &report->models[i]);
    repository_release(repository);
    return is_ok;
}

static void add_certificate(const struct certificate_file *file, void *argument) {
    struct builder *builder = argument;
    struct name_table *paths = &builder->certificate_paths;
    if (file->certificates.file == TLS_FILE_CA || name_table_find(paths, text_of(file->path)))
        return;
    struct certificate_status *added = arena_allocate(builder->arena, 1, sizeof *added);
    if (!added || !name_table_add(paths, text_of(file->path), added)) {
        builder->is_broken = true;
        return;
    }
    *added = (struct certificate_status){NULL, file->path, tls_earliest_expiry(file->certificates)};
    *builder->next_certificate = added;
    builder->next_certificate = &added->next;
}

bool status_collect(void *argument, struct status_report *report) {
    struct gateway *gateway = argument;
    *report = (struct status_report){.is_draining = gateway->state != GATEWAY_SERVING,
                                     .uptime_ns = loop_now(gateway->loop) - gateway->started_ns,
                                     .workers = gateway->reactor_count,
                                     .buffered_bytes = budget_used(),
                                     .dropped_log_lines = log_writer_dropped(gateway->access_log),
                                     .spans = span_counts_read(),
                                     .reloads = gateway->reloads,
                                     .handshakes = handshakes_read()};
    for (size_t i = 0; i < gateway->reactor_count; i++)
        report->connections += reactor_connection_count(gateway->reactors[i]);

    const struct snapshot *snapshot = gateway->snapshot;
    struct arena *arena = &report->arena;
    struct builder builder = {gateway, arena, &report->devices,
                              .next_certificate = &report->certificates};
    report->routes = stats_store_read(snapshot->stats, arena, &report->route_count);
    report->upstream_count = snapshot->config->upstreams.count;
    report->upstreams = arena_allocate(arena, report->upstream_count, sizeof *report->upstreams);
    config_each_certificate_file(snapshot->config, add_certificate, &builder);
    bool is_ok = report->routes && report->upstreams && !builder.is_broken &&
                 add_named_devices(&builder, snapshot->config) &&
                 add_local_devices(&builder, gateway->engine) &&
                 add_models(report, gateway->engine);
    for (size_t i = 0; i < report->upstream_count && is_ok; i++)
        is_ok = add_upstream(&builder, snapshot->upstreams[i], &report->upstreams[i]);
    name_table_fini(&builder.device_names);
    name_table_fini(&builder.certificate_paths);
    return is_ok;
}
