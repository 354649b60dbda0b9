/* /metrics. */
#include "gateway/admin/prometheus.h"
#include "gateway/admin/status_report.h"

static void write_calls(struct prometheus_writer *page, const struct status_report *report) {
    const struct route_totals *first = report->routes, *end = first + report->route_count;
    prometheus_family(page, "fangate_calls_total", "counter", "Calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
            if (code == RPC_OK || counter_read(&route->sum.codes[code]))
                prometheus_sample(page,
                                  LABELS({"route", route->match}, {"code", rpc_code_name(code)}),
                                  counter_read(&route->sum.codes[code]));

    prometheus_family(page, "fangate_calls_in_flight", "gauge", "Calls that have yet to end.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(page, LABELS({"route", route->match}), route->in_flight);

    prometheus_family(page, "fangate_call_duration_seconds", "histogram",
                      "From a request's head to its status, queueing included.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_histogram(page, LABELS({"route", route->match}), &route->sum.duration);
}

static void write_inner_calls(struct prometheus_writer *page, const struct status_report *report) {
    const struct route_totals *first = report->routes, *end = first + report->route_count;
    prometheus_family(page, "fangate_fanouts_total", "counter",
                      "Fan-outs and Gathers, by verdict.");
    for (const struct route_totals *route = first; route < end; route++)
        for (enum fanout_outcome i = 0; route->fans_out && i < FANOUT_OUTCOME_COUNT; i++)
            prometheus_sample(page,
                              LABELS({"route", route->match}, {"outcome", fanout_outcome_name(i)}),
                              counter_read(&route->sum.fanouts[i]));

    prometheus_family(page, "fangate_retries_total", "counter",
                      "Retries of calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(page, LABELS({"route", route->match}), counter_read(&route->sum.retries));

    prometheus_family(page, "fangate_hedges_total", "counter", "Hedges of calls that have ended.");
    for (const struct route_totals *route = first; route < end; route++)
        prometheus_sample(page, LABELS({"route", route->match}), counter_read(&route->sum.hedges));
}

static void write_endpoints(struct prometheus_writer *page, const struct status_report *report) {
    prometheus_family(page, "fangate_endpoint_up", "gauge",
                      "0 if it fails its health check, is ejected, or cannot be reached.");
    for (size_t i = 0; i < report->upstream_count; i++) {
        const struct upstream_status *upstream = &report->upstreams[i];
        for (size_t j = 0; j < upstream->endpoint_count; j++)
            prometheus_sample(
                page,
                LABELS({"upstream", upstream->name}, {"endpoint", upstream->endpoints[j].name}),
                upstream->endpoints[j].health.state == ENDPOINT_UP);
    }
}

static void write_devices(struct prometheus_writer *page, const struct status_report *report) {
#define FIELD(name) offsetof(struct device_status, name)
    static const struct {
        const char *name, *help;
        size_t offset;
        bool is_of_memory;
    } gauges[] = {
        {"fangate_device_slots", "Calls that may run at once.", FIELD(slots), false},
        {"fangate_device_running", "Slots that are taken.", FIELD(running), false},
        {"fangate_device_queued", "Calls that wait for a slot.", FIELD(queued), false},
        {"fangate_device_memory_limit_bytes", "A local device's budget.", FIELD(memory_bytes),
         true},
        {"fangate_device_memory_used_bytes", "What its objects take.", FIELD(used_bytes), true},
        {"fangate_device_pinned_bytes", "What its work has pinned.", FIELD(pinned_bytes), true},
    };
    for (size_t i = 0; i < LENGTH(gauges); i++) {
        prometheus_family(page, gauges[i].name, "gauge", gauges[i].help);
        for (const struct device_status *one = report->devices; one; one = one->next)
            if (one->has_memory || !gauges[i].is_of_memory)
                prometheus_sample(
                    page, LABELS({"device", one->name}),
                    *(const size_t *)(const void *)((const char *)one + gauges[i].offset));
    }
    prometheus_family(page, "fangate_device_wait_seconds", "histogram",
                      "How long each call that ran had waited.");
    for (const struct device_status *one = report->devices; one; one = one->next)
        prometheus_histogram(page, LABELS({"device", one->name}), &one->waits);
}

static void write_tls(struct prometheus_writer *page, const struct status_report *report) {
    prometheus_family(page, "fangate_tls_handshakes_total", "counter",
                      "TLS handshakes with clients.");
    prometheus_sample(page, LABELS({"result", "succeeded"}), report->handshakes.succeeded);
    prometheus_sample(page, LABELS({"result", "failed"}), report->handshakes.failed);
    prometheus_family(
        page, "fangate_certificate_expiry_timestamp_seconds", "gauge",
        "When a certificate that the gateway presents, or one in its chain, expires.");
    for (const struct certificate_status *one = report->certificates; one; one = one->next)
        prometheus_sample(page, LABELS({"file", one->path}), one->expiry_s);
}

static void write_one(struct prometheus_writer *page, const char *name, const char *type,
                      const char *help, uint64_t value) {
    prometheus_family(page, name, type, help);
    prometheus_sample(page, NO_LABELS, value);
}

static void write_process(struct prometheus_writer *page, const struct status_report *report) {
    write_one(page, "fangate_connections", "gauge", "Open client connections.",
              report->connections);
    write_one(page, "fangate_buffered_bytes", "gauge", "Drawn against limits.buffered_bytes.",
              report->buffered_bytes);
    write_one(page, "fangate_draining", "gauge", "1 while it finishes its calls before an exit.",
              report->is_draining);
    write_one(page, "fangate_access_log_dropped_lines_total", "counter",
              "Lines that the access log could not take.", report->dropped_log_lines);
    write_one(page, "fangate_last_reload_succeeded", "gauge", "0 if the last reload failed.",
              !report->reloads.has_last_failed);
    prometheus_family(page, "fangate_reloads_total", "counter", "Reloads of the configuration.");
    prometheus_sample(page, LABELS({"result", "succeeded"}), report->reloads.succeeded);
    prometheus_sample(page, LABELS({"result", "failed"}), report->reloads.failed);
    prometheus_family(page, "fangate_build_info", "gauge", "Always 1.");
    prometheus_sample(page, LABELS({"version", FANGATE_VERSION}), 1);
}

void status_report_write_metrics(const struct status_report *report, struct string *out) {
    struct prometheus_writer page = {.out = out};
    write_calls(&page, report);
    write_inner_calls(&page, report);
    write_endpoints(&page, report);
    write_devices(&page, report);
    write_tls(&page, report);
    write_process(&page, report);
}
