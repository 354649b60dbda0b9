/* The top level of the configuration, with its `resolvers` and `limits`. */
#include "gateway/config/certificates.h"
#include "gateway/config/sections/sections.h"

static void check_resolver(struct loader *loader, void *item) {
    const struct resolver_config *resolver = item;
    sa_family_t family = resolver->address.location.address.any.sa_family;
    if (family != AF_INET && family != AF_INET6)
        loader_error(loader, resolver->item.line,
                     "a resolver cannot be \"%s\"; write an IP address and port, as in 10.0.0.2:53",
                     resolver->address.text);
}

static const struct option resolver_options[] = {
    {"address", offsetof(struct resolver_config, address), &address_type, .is_required = true,
     .min = 1, .help = "The server's `IP:PORT`."},
};
static const struct section resolver_section = {"a resolver", "- 10.0.0.2:53",
                                                OPTIONS(struct resolver_config, resolver_options),
                                                .has_shorthand = true, .check = check_resolver};

static const struct option limits_options[] = {
    {"header_size", offsetof(struct limits_config, header_size), &size_type, "64KiB", .min = KIB,
     .max = MIB,
     .help = "The largest block of headers or trailers. Each field counts 32 extra bytes."},
    {"message_size", offsetof(struct limits_config, message_size), &size_type, "64MiB", .min = 1,
     .max = 2 * GIB,
     .help = "The largest message in a fan-out, a merge or a JSON call, or whose fields are read. "
             "Plain proxying does not hold messages whole, and has no limit."},
    {"fanout_calls", offsetof(struct limits_config, fanout_calls), &count_type, "4096", .min = 1,
     .max = 1000000,
     .help = "The most backend calls in one Gather. A wider fan-out route is an error."},
    {"buffered_bytes", offsetof(struct limits_config, buffered_bytes), &size_type, "1GiB",
     .min = MIB, .max = 1024 * GIB,
     .help = "The most memory held for calls, across the whole process."},
    {"connections", offsetof(struct limits_config, connections), &count_type, "50000", .min = 1,
     .max = 10000000,
     .help = "The most client connections. At the limit, an idle or stalled one is evicted."},
    {"idle_timeout", offsetof(struct limits_config, idle_timeout_ns), &duration_or_off_type, "10m",
     .help = "A client connection that has had no call for this long is closed gracefully."},
    {"connection_age", offsetof(struct limits_config, connection_age_ns), &duration_or_off_type,
     "off",
     .help = "After this long, plus or minus 10%, a client connection finishes its calls and "
             "closes, so that clients rebalance."},
    {"streams", offsetof(struct limits_config, streams), &count_type, "10000", .min = 1,
     .max = 1000000,
     .help = "The most concurrent calls on one HTTP/2 client connection, announced in SETTINGS. A "
             "client that ignores it is disconnected."},
    {"handshake_timeout", offsetof(struct limits_config, handshake_timeout_ns), &duration_type,
     "10s", .help = "How long a new client has to finish any TLS handshake and start sending."},
    {"header_timeout", offsetof(struct limits_config, header_timeout_ns), &duration_type, "10s",
     .help = "How long a client has to finish a block of headers that it has begun."},
};
static const struct section limits_section = {"limits", "limits: {message_size: 64MiB}",
                                              OPTIONS(struct limits_config, limits_options)};

static void warn_of_dates(const struct certificate_file *file, void *loader) {
    char cause[TLS_CAUSE_SIZE];
    if (tls_check_dates(file->certificates, cause) != TLS_VALID)
        loader_warn(loader, file->line, "in %s \"%s\", %s", file->key, file->path, cause);
}

static void link_config(struct loader *loader, void *item) {
    struct config *config = item;
    config->admin.item.line = config_line(item, &config->admin.address);
    check_listener_is_new(loader, &config->admin);
    /* Each of these steps relies on everything before it being valid. */
    if (!loader->error_count) {
        config_each_certificate_file(config, warn_of_dates, loader);
        check_routes_can_match(loader);
        check_rest_bindings(loader);
        check_keys(loader);
        link_identity_headers(loader);
    }
    if (!loader->error_count)
        link_fanouts(loader);
    for (size_t i = 0; i < config->upstreams.count && !loader->error_count; i++)
        link_upstream_headers(loader, &config->upstreams.at[i]);
}

static const struct option config_options[] = {
    {"workers", offsetof(struct config, workers), &workers_type, "auto", .min = 1, .max = 1024,
     .help = "The number of reactors (event-loop threads). `auto` follows the CPU affinity and the "
             "cgroup's CPU quota."},
    {"access_log", offsetof(struct config, access_log), &log_target_type, "off",
     .help = "Where to write a line of JSON for each call."},
    {"admin", offsetof(struct config, admin.address), &address_or_off_type, "off",
     .help = "Where to serve the status page, `/status`, `/metrics`, `/healthz`, `/readyz` and "
             "`/openapi.json`."},
    {"drain_delay", offsetof(struct config, drain_delay_ns), &duration_type, "0s", .max = WEEK,
     .help = "How long to keep accepting after SIGTERM while reporting not ready, so that load "
             "balancers stop sending clients first."},
    {"drain_timeout", offsetof(struct config, drain_timeout_ns), &duration_type, "30s", .max = WEEK,
     .help = "How long calls in flight may continue after `drain_delay`, or after an upgrade."},
    {"resolvers", offsetof(struct config, resolvers), .section = &resolver_section,
     .shape = SHAPE_LIST, .help = "DNS servers to use instead of those in resolv.conf."},
    {"listeners", offsetof(struct config, listeners), .is_required = true,
     .section = &listener_section, .shape = SHAPE_LIST,
     .help = "Where to accept HTTP/2 and HTTP/1.1 clients."},
    {"devices", offsetof(struct config, devices), .section = &device_section, .shape = SHAPE_MAP,
     .help = "Scarce resources, such as GPUs, for which calls queue in the gateway. The names "
             "`\"cpu:N\"` and `\"opencl:N\"` tune the engine's local devices."},
    {"upstreams", offsetof(struct config, upstreams), .section = &upstream_section,
     .shape = SHAPE_MAP, .help = "Named groups of backends that serve the same calls."},
    {"routes", offsetof(struct config, routes), .is_required = true, .section = &route_section,
     .shape = SHAPE_LIST,
     .help = "Where each request goes. The longest `match` wins, then the route with the most "
             "`host`, `headers` and `fields` conditions, then the earliest. A wildcard `host` "
             "yields to a narrower one."},
    {"tracing", offsetof(struct config, tracing), .section = &tracing_section,
     .help = "Record OpenTelemetry spans for a sample of calls. Off unless present."},
    {"engine", offsetof(struct config, engine), .section = &engine_section,
     .help = "The engine, which runs ops on this machine's own devices."},
    {"limits", offsetof(struct config, limits), .section = &limits_section,
     .help = "Limits on resources. A call that exceeds one of the first four fails with "
             "RESOURCE_EXHAUSTED, and a message that names the limit."},
};
const struct section config_section = {
    "the configuration", "{listeners: [127.0.0.1:8080], routes: [{match: /, upstream: search}]}",
    OPTIONS(struct config, config_options), .link = link_config};
