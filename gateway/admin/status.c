/* Writes the JSON body of /status, which page.html reads. */
#include "gateway/admin/status_report.h"

/* Starts an object member, or an array element if `key` is NULL. Adds a comma if one is needed. */
static void begin(struct string *out, const char *key) {
    if (out->length && !strchr("{[", out->data[out->length - 1]))
        string_add(out, TEXT(","));
    if (key)
        string_printf(out, "\"%s\":", key);
}

/* `json` is a literal or an opening bracket. */
static void put(struct string *out, const char *key, const char *json) {
    begin(out, key);
    string_add(out, text_of(json));
}

static void put_text(struct string *out, const char *key, const char *text) {
    begin(out, key);
    string_add_json(out, text_of(text));
}

static void put_count(struct string *out, const char *key, uint64_t count) {
    char digits[NUMBER_TEXT_SIZE];
    begin(out, key);
    string_add(out, text_from_number(count, digits));
}

static void put_decimal(struct string *out, const char *key, double number) {
    begin(out, key);
    string_printf(out, "%.15g", number);
}

static void put_histogram(struct string *out, const char *key, const struct histogram *histogram) {
    put(out, key, "{");
    put_decimal(out, "sum_seconds", (double)counter_read(&histogram->sum_us) / 1e6);
    put(out, "buckets", "[");
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
        put_count(out, NULL, counter_read(&histogram->buckets[i]));
    string_add(out, TEXT("]}"));
}

static void put_codes(struct string *out, const struct counter codes[RPC_CODE_COUNT]) {
    put(out, "codes", "{");
    for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
        if (code == RPC_OK || counter_read(&codes[code]))
            put_count(out, rpc_code_name(code), counter_read(&codes[code]));
    string_add(out, TEXT("}"));
}

static void put_share(struct string *out, const char *upstream, double percent) {
    put(out, NULL, "{");
    put_text(out, "upstream", upstream);
    put_decimal(out, "percent", percent);
    string_add(out, TEXT("}"));
}

static void put_destinations(struct string *out, const struct stats_route *routes) {
    put(out, "upstreams", "[");
    for (const struct stats_route *one = routes; one; one = one->next)
        for (size_t i = 0; i < route_variant_count(one->config); i++)
            put_text(out, NULL, route_variant(one->config, i)->upstream_name);
    string_add(out, TEXT("]"));
    put(out, "split", "[");
    for (const struct stats_route *one = routes; one; one = one->next)
        for (size_t i = 0; i < one->config->split.count; i++)
            put_share(out, one->config->split.at[i].item.name,
                      100.0 * (double)one->config->split.at[i].weight /
                          (double)one->config->total_weight);
    string_add(out, TEXT("]"));
    put(out, "mirrors", "[");
    for (const struct stats_route *one = routes; one; one = one->next)
        if (config_is_set(&one->config->mirror.item))
            put_share(out, one->config->mirror.upstream_name, one->config->mirror.percent);
    string_add(out, TEXT("]"));
}

static void put_route(struct string *out, const struct route_totals *route) {
    put(out, NULL, "{");
    put_text(out, "name", route->name);
    put_text(out, "match", route->routes ? route->routes->config->match : route->name);
    put_destinations(out, route->routes);
    put_count(out, "calls", route->calls);
    put_count(out, "in_flight", route->in_flight);
    put_count(out, "retries", counter_read(&route->sum.retries));
    put_count(out, "hedges", counter_read(&route->sum.hedges));
    put_codes(out, route->sum.codes);
    put(out, "refusals", "{");
    for (enum refusal i = 0; i < REFUSAL_COUNT; i++)
        put_count(out, refusal_name(i), counter_read(&route->sum.refusals[i]));
    string_add(out, TEXT("}"));
    if (route->has_mirror) {
        put(out, "mirrored", "{");
        for (enum mirror_outcome i = 0; i < MIRROR_OUTCOME_COUNT; i++)
            put_count(out, mirror_outcome_name(i), counter_read(&route->sum.mirrors[i]));
        string_add(out, TEXT("}"));
    }
    if (route->fans_out) {
        put(out, "fanouts", "{");
        for (enum fanout_outcome i = 0; i < FANOUT_OUTCOME_COUNT; i++)
            put_count(out, fanout_outcome_name(i), counter_read(&route->sum.fanouts[i]));
        string_add(out, TEXT("}"));
    }
    put_histogram(out, "duration", &route->sum.duration);
    string_add(out, TEXT("}"));
}

static void put_endpoint(struct string *out, const struct endpoint_status *endpoint) {
    static const char *const states[] = {
        [ENDPOINT_UP] = "up", [ENDPOINT_EJECTED] = "ejected", [ENDPOINT_DOWN] = "down"};
    put(out, NULL, "{");
    put_text(out, "name", endpoint->name);
    if (endpoint->shard)
        put_text(out, "shard", endpoint->shard);
    put_text(out, "state", states[endpoint->health.state]);
    if (endpoint->health.state != ENDPOINT_UP)
        put_text(out, "cause", endpoint->health.cause);
    if (endpoint->device)
        put_text(out, "device", endpoint->device);
    put_count(out, "calls", endpoint_status_calls(endpoint));
    put_codes(out, endpoint->counters.codes);
    put_histogram(out, "duration", &endpoint->counters.duration);
    string_add(out, TEXT("}"));
}

static void put_upstream(struct string *out, const struct upstream_status *upstream) {
    put(out, NULL, "{");
    put_text(out, "name", upstream->name);
    put(out, "endpoints", "[");
    for (size_t i = 0; i < upstream->endpoint_count; i++)
        put_endpoint(out, &upstream->endpoints[i]);
    string_add(out, TEXT("]}"));
}

static void put_device(struct string *out, const struct device_status *device) {
    put(out, NULL, "{");
    put_text(out, "name", device->report.name);
    put_count(out, "slots", device->report.slots);
    put_count(out, "running", device->report.running);
    put_count(out, "queued", device->report.queued);
    put_count(out, "queue_limit", device->report.queue_limit);
    put_histogram(out, "wait", device->report.waits);
    if (device->has_memory) {
        put(out, "memory", "{");
        put_count(out, "limit_bytes", device->report.memory_bytes);
        put_count(out, "used_bytes", device->report.used_bytes);
        put_count(out, "pinned_bytes", device->report.pinned_bytes);
        string_add(out, TEXT("}"));
    }
    string_add(out, TEXT("}"));
}

static void put_model(struct string *out, const struct model_status *model) {
    put(out, NULL, "{");
    put_text(out, "name", model->name);
    put_text(out, "version", model->version);
    put_text(out, "state", model->failure ? "unavailable" : model->is_loaded ? "loaded" : "idle");
    if (model->failure)
        put_text(out, "cause", model->failure);
    put_count(out, "memory_bytes", model->memory_bytes);
    put_count(out, "succeeded", model->succeeded);
    put_count(out, "failed", model->failed);
    put_count(out, "runs", model->runs);
    string_add(out, TEXT("}"));
}

static void put_process(struct string *out, const struct status_report *report) {
    put_text(out, "version", FANGATE_VERSION);
    put_text(out, "state", report->is_draining ? "draining" : "serving");
    put_decimal(out, "uptime_seconds", (double)report->uptime_ns / 1e9);
    put_count(out, "workers", report->workers);
    put_count(out, "connections", report->connections);
    put_count(out, "buffered_bytes", report->buffered_bytes);
    put_count(out, "access_log_dropped_lines", report->dropped_log_lines);
    put_count(out, "dropped_spans", report->spans.dropped);
    put(out, "reloads", "{");
    put_count(out, "succeeded", report->reloads.succeeded);
    put_count(out, "failed", report->reloads.failed);
    put(out, "last_succeeded", report->reloads.has_last_failed ? "false" : "true");
    string_add(out, TEXT("}"));
}

void status_report_write_json(const struct status_report *report, struct string *out) {
    put(out, NULL, "{");
    put_process(out, report);
    put(out, "bucket_bounds_seconds", "[");
    for (size_t i = 0; i + 1 < HISTOGRAM_BUCKETS; i++)
        put_decimal(out, NULL, (double)histogram_bounds_ns[i] / 1e9);
    string_add(out, TEXT("]"));
    put(out, "routes", "[");
    for (size_t i = 0; i < report->route_count; i++)
        put_route(out, &report->routes[i]);
    string_add(out, TEXT("]"));
    put(out, "upstreams", "[");
    for (size_t i = 0; i < report->upstream_count; i++)
        put_upstream(out, &report->upstreams[i]);
    string_add(out, TEXT("]"));
    put(out, "devices", "[");
    for (const struct device_status *device = report->devices; device; device = device->next)
        put_device(out, device);
    string_add(out, TEXT("]"));
    put(out, "models", "[");
    for (size_t i = 0; i < report->model_count; i++)
        put_model(out, &report->models[i]);
    string_add(out, TEXT("]}\n"));
}
