/* Writes the body of /metrics. */
#include "gateway/admin/prometheus.h"
#include "gateway/admin/status_report.h"

static void write_calls(struct prometheus_writer *out, const struct status_report *report) {
    const struct route_totals *first = report->routes, *end = first + report->route_count;
    prometheus_family(out, "fangate_calls_total", "counter", "Calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
            if (code == RPC_OK || counter_read(&route->sum.codes[code]))
                prometheus_sample(out,
                                  LABELS({"route", route->name}, {"code", rpc_code_name(code)}),
                                  counter_read(&route->sum.codes[code]));

    prometheus_family(out, "fangate_calls_in_flight", "gauge", "Calls in progress.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(out, LABELS({"route", route->name}), route->in_flight);

    prometheus_family(out, "fangate_call_duration_seconds", "histogram",
                      "Time from the request headers to the status, including queueing.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_histogram(out, LABELS({"route", route->name}), &route->sum.duration);
}

static void write_fanouts_and_retries(struct prometheus_writer *out,
                                      const struct status_report *report) {
    const struct route_totals *first = report->routes, *end = first + report->route_count;
    prometheus_family(out, "fangate_fanouts_total", "counter", "Fan-outs and Gathers, by outcome.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum fanout_outcome i = 0; route->fans_out && i < FANOUT_OUTCOME_COUNT; i++)
            prometheus_sample(out,
                              LABELS({"route", route->name}, {"outcome", fanout_outcome_name(i)}),
                              counter_read(&route->sum.fanouts[i]));

    prometheus_family(out, "fangate_retries_total", "counter", "Retries of calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(out, LABELS({"route", route->name}), counter_read(&route->sum.retries));

    prometheus_family(out, "fangate_hedges_total", "counter", "Hedges of calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(out, LABELS({"route", route->name}), counter_read(&route->sum.hedges));
}

static void write_refusals_and_mirrors(struct prometheus_writer *out,
                                       const struct status_report *report) {
    const struct route_totals *first = report->routes, *end = first + report->route_count;
    prometheus_family(out, "fangate_refusals_total", "counter",
                      "Calls that the gateway itself refused, by reason.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum refusal i = 0; i < REFUSAL_COUNT; i++)
            prometheus_sample(out, LABELS({"route", route->name}, {"reason", refusal_name(i)}),
                              counter_read(&route->sum.refusals[i]));

    prometheus_family(out, "fangate_mirrored_calls_total", "counter",
                      "Copies of calls for a mirror, by outcome.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum mirror_outcome i = 0; route->has_mirror && i < MIRROR_OUTCOME_COUNT; i++)
            prometheus_sample(out,
                              LABELS({"route", route->name}, {"outcome", mirror_outcome_name(i)}),
                              counter_read(&route->sum.mirrors[i]));
}

static void write_endpoint_up(struct prometheus_writer *out, struct labels labels,
                              const struct endpoint_status *endpoint) {
    prometheus_sample(out, labels, endpoint->health.state == ENDPOINT_UP);
}

static void write_endpoint_calls(struct prometheus_writer *out, struct labels labels,
                                 const struct endpoint_status *endpoint) {
    const struct counter *codes = endpoint->counters.codes;
    for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
        if (code == RPC_OK || counter_read(&codes[code]))
            prometheus_sample(out,
                              LABELS(labels.at[0], labels.at[1], {"code", rpc_code_name(code)}),
                              counter_read(&codes[code]));
}

/* A histogram is 21 lines, and an upstream may have thousands of endpoints that get no calls. */
static void write_endpoint_duration(struct prometheus_writer *out, struct labels labels,
                                    const struct endpoint_status *endpoint) {
    if (endpoint_status_calls(endpoint))
        prometheus_histogram(out, labels, &endpoint->counters.duration);
}

static void write_each_endpoint(struct prometheus_writer *out, const struct status_report *report,
                                void (*write)(struct prometheus_writer *out, struct labels labels,
                                              const struct endpoint_status *endpoint)) {
    for (size_t i = 0; i < report->upstream_count; i++) {
        const struct upstream_status *upstream = &report->upstreams[i];
        const struct endpoint_status *end = upstream->endpoints + upstream->endpoint_count;
        for (const struct endpoint_status *at = upstream->endpoints; at < end; at++)
            write(out, LABELS({"upstream", upstream->name}, {"endpoint", at->name}), at);
    }
}

static void write_endpoints(struct prometheus_writer *out, const struct status_report *report) {
    prometheus_family(out, "fangate_endpoint_up", "gauge",
                      "0 if the endpoint fails its health check, is ejected, or is unreachable.");
    write_each_endpoint(out, report, write_endpoint_up);
    prometheus_family(out, "fangate_endpoint_calls_total", "counter",
                      "Attempts that have ended, including retries, hedges and a fan-out's calls.");
    write_each_endpoint(out, report, write_endpoint_calls);
    prometheus_family(
        out, "fangate_endpoint_duration_seconds", "histogram",
        "Time from the start of an attempt to its end, excluding any wait for a slot.");
    write_each_endpoint(out, report, write_endpoint_duration);
}

static void write_devices(struct prometheus_writer *out, const struct status_report *report) {
#define FIELD(name) offsetof(struct device_status, report.name)
    static const struct {
        const char *name, *help;
        size_t offset;
        bool needs_memory;
    } gauges[] = {
        {"fangate_device_slots", "Calls that may run at once.", FIELD(slots), false},
        {"fangate_device_running", "Slots in use.", FIELD(running), false},
        {"fangate_device_queued", "Calls that wait for a slot.", FIELD(queued), false},
        {"fangate_device_memory_limit_bytes", "Device memory budget.", FIELD(memory_bytes), true},
        {"fangate_device_memory_used_bytes", "Bytes held by objects.", FIELD(used_bytes), true},
        {"fangate_device_pinned_bytes", "Bytes pinned by jobs.", FIELD(pinned_bytes), true},
    };
    for (size_t i = 0; i < LENGTH(gauges); i++) {
        prometheus_family(out, gauges[i].name, "gauge", gauges[i].help);
        for (const struct device_status *device = report->devices; device; device = device->next)
            if (device->has_memory || !gauges[i].needs_memory)
                prometheus_sample(
                    out, LABELS({"device", device->report.name}),
                    *(const size_t *)(const void *)((const char *)device + gauges[i].offset));
    }
    prometheus_family(out, "fangate_device_wait_seconds", "histogram",
                      "Time that calls waited for a slot before running.");
    for (const struct device_status *device = report->devices; device; device = device->next)
        prometheus_histogram(out, LABELS({"device", device->report.name}), device->report.waits);
}

static void write_tls(struct prometheus_writer *out, const struct status_report *report) {
    prometheus_family(out, "fangate_tls_handshakes_total", "counter", "Client TLS handshakes.");
    prometheus_sample(out, LABELS({"result", "succeeded"}), report->handshakes.succeeded);
    prometheus_sample(out, LABELS({"result", "failed"}), report->handshakes.failed);
    prometheus_family(out, "fangate_certificate_expiry_timestamp_seconds", "gauge",
                      "Earliest expiry in a certificate chain that the gateway presents.");
    for (const struct certificate_status *file = report->certificates; file; file = file->next)
        prometheus_sample(out, LABELS({"file", file->path}), file->expiry_s);
}

static void write_unlabelled(struct prometheus_writer *out, const char *name, const char *type,
                             const char *help, uint64_t value) {
    prometheus_family(out, name, type, help);
    prometheus_sample(out, NO_LABELS, value);
}

static void write_process(struct prometheus_writer *out, const struct status_report *report) {
    write_unlabelled(out, "fangate_connections", "gauge", "Open client connections.",
                     report->connections);
    write_unlabelled(out, "fangate_buffered_bytes", "gauge",
                     "Bytes counted against limits.buffered_bytes.", report->buffered_bytes);
    write_unlabelled(out, "fangate_draining", "gauge", "1 while the gateway drains before exiting.",
                     report->is_draining);
    write_unlabelled(out, "fangate_access_log_dropped_lines_total", "counter",
                     "Access log lines that were dropped.", report->dropped_log_lines);
    write_unlabelled(out, "fangate_spans_exported_total", "counter",
                     "Spans that the collector accepted.", report->spans.exported);
    write_unlabelled(out, "fangate_spans_dropped_total", "counter",
                     "Spans lost to a slow or failing collector.", report->spans.dropped);
    write_unlabelled(out, "fangate_last_reload_succeeded", "gauge", "0 if the last reload failed.",
                     !report->reloads.has_last_failed);
    prometheus_family(out, "fangate_reloads_total", "counter", "Configuration reloads.");
    prometheus_sample(out, LABELS({"result", "succeeded"}), report->reloads.succeeded);
    prometheus_sample(out, LABELS({"result", "failed"}), report->reloads.failed);
    prometheus_family(out, "fangate_build_info", "gauge", "Always 1.");
    prometheus_sample(out, LABELS({"version", FANGATE_VERSION}), 1);
}

void status_report_write_metrics(const struct status_report *report, struct string *out) {
    struct prometheus_writer writer = {.out = out};
    write_calls(&writer, report);
    write_fanouts_and_retries(&writer, report);
    write_refusals_and_mirrors(&writer, report);
    write_endpoints(&writer, report);
    write_devices(&writer, report);
    write_tls(&writer, report);
    write_process(&writer, report);
}
