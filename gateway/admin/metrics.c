/* /metrics. */
#include "gateway/admin/exposition.h"
#include "gateway/admin/overview.h"

static void expose_calls(struct exposition *page, const struct overview *overview) {
    const struct account_totals *first = overview->routes, *end = first + overview->route_count;
    expose_family(page, "fangate_calls_total", "counter", "Calls that have ended.");
    for (const struct account_totals *route = first; route < end; route++)
        for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
            if (code == RPC_OK || counter_read(&route->sum.codes[code]))
                expose_value(page, LABELS({"route", route->match}, {"code", rpc_code_name(code)}),
                             counter_read(&route->sum.codes[code]));

    expose_family(page, "fangate_calls_in_flight", "gauge", "Calls that have yet to end.");
    for (const struct account_totals *route = first; route < end; route++)
        expose_value(page, LABELS({"route", route->match}), route->in_flight);

    expose_family(page, "fangate_call_duration_seconds", "histogram",
                  "From a request's head to its status, queueing included.");
    for (const struct account_totals *route = first; route < end; route++)
        expose_histogram(page, LABELS({"route", route->match}), &route->sum.duration);
}

static void expose_inner_calls(struct exposition *page, const struct overview *overview) {
    const struct account_totals *first = overview->routes, *end = first + overview->route_count;
    expose_family(page, "fangate_fanouts_total", "counter", "Fan-outs and Gathers, by verdict.");
    for (const struct account_totals *route = first; route < end; route++)
        for (enum fanout_outcome i = 0; route->fans_out && i < FANOUT_OUTCOME_COUNT; i++)
            expose_value(page, LABELS({"route", route->match}, {"outcome", fanout_outcome_name(i)}),
                         counter_read(&route->sum.fanouts[i]));

    expose_family(page, "fangate_retries_total", "counter", "Retries of calls that have ended.");
    for (const struct account_totals *route = first; route < end; route++)
        expose_value(page, LABELS({"route", route->match}), counter_read(&route->sum.retries));

    expose_family(page, "fangate_hedges_total", "counter", "Hedges of calls that have ended.");
    for (const struct account_totals *route = first; route < end; route++)
        expose_value(page, LABELS({"route", route->match}), counter_read(&route->sum.hedges));
}

static void expose_endpoints(struct exposition *page, const struct overview *overview) {
    expose_family(page, "fangate_endpoint_up", "gauge",
                  "0 if it fails its health check, is ejected, or cannot be reached.");
    for (size_t i = 0; i < overview->upstream_count; i++) {
        const struct upstream_overview *upstream = &overview->upstreams[i];
        for (size_t j = 0; j < upstream->endpoint_count; j++)
            expose_value(
                page,
                LABELS({"upstream", upstream->name}, {"endpoint", upstream->endpoints[j].name}),
                upstream->endpoints[j].health.state == ENDPOINT_UP);
    }
}

static void expose_devices(struct exposition *page, const struct overview *overview) {
#define FIELD(name) offsetof(struct device_overview, name)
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
        expose_family(page, gauges[i].name, "gauge", gauges[i].help);
        for (const struct device_overview *one = overview->devices; one; one = one->next)
            if (one->has_memory || !gauges[i].is_of_memory)
                expose_value(page, LABELS({"device", one->name}),
                             *(const size_t *)(const void *)((const char *)one + gauges[i].offset));
    }
    expose_family(page, "fangate_device_wait_seconds", "histogram",
                  "How long each call that ran had waited.");
    for (const struct device_overview *one = overview->devices; one; one = one->next)
        expose_histogram(page, LABELS({"device", one->name}), &one->waits);
}

static void expose_tls(struct exposition *page, const struct overview *overview) {
    expose_family(page, "fangate_tls_handshakes_total", "counter", "TLS handshakes with clients.");
    expose_value(page, LABELS({"result", "succeeded"}), overview->handshakes.succeeded);
    expose_value(page, LABELS({"result", "failed"}), overview->handshakes.failed);
    expose_family(page, "fangate_certificate_expiry_timestamp_seconds", "gauge",
                  "When a certificate that the gateway presents, or one in its chain, expires.");
    for (const struct certificate_overview *one = overview->certificates; one; one = one->next)
        expose_value(page, LABELS({"file", one->path}), one->expiry_s);
}

static void expose_one(struct exposition *page, const char *name, const char *type,
                       const char *help, uint64_t value) {
    expose_family(page, name, type, help);
    expose_value(page, NO_LABELS, value);
}

static void expose_process(struct exposition *page, const struct overview *overview) {
    expose_one(page, "fangate_connections", "gauge", "Open client connections.",
               overview->connections);
    expose_one(page, "fangate_buffered_bytes", "gauge", "Drawn against limits.buffered_bytes.",
               overview->buffered_bytes);
    expose_one(page, "fangate_draining", "gauge", "1 while it finishes its calls before an exit.",
               overview->is_draining);
    expose_one(page, "fangate_access_log_dropped_lines_total", "counter",
               "Lines that the access log could not take.", overview->dropped_log_lines);
    expose_one(page, "fangate_last_reload_succeeded", "gauge", "0 if the last reload failed.",
               !overview->reloads.has_last_failed);
    expose_family(page, "fangate_reloads_total", "counter", "Reloads of the configuration.");
    expose_value(page, LABELS({"result", "succeeded"}), overview->reloads.succeeded);
    expose_value(page, LABELS({"result", "failed"}), overview->reloads.failed);
    expose_family(page, "fangate_build_info", "gauge", "Always 1.");
    expose_value(page, LABELS({"version", FANGATE_VERSION}), 1);
}

void overview_write_metrics(const struct overview *overview, struct string *out) {
    struct exposition page = {.out = out};
    expose_calls(&page, overview);
    expose_inner_calls(&page, overview);
    expose_endpoints(&page, overview);
    expose_devices(&page, overview);
    expose_tls(&page, overview);
    expose_process(&page, overview);
}
