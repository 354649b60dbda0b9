/* The top level of the configuration, with its `resolvers` and `limits`. */
#include "gateway/config/certificates.h"
#include "gateway/config/fanout_endpoints.h"
#include "gateway/config/route_reachability.h"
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
    {"address", offsetof(struct resolver_config, address), parse_address, .is_required = true,
     .min = 1, .help = "IP:PORT."},
};
static const struct section resolver_section = {"a resolver", "- 10.0.0.2:53",
                                                OPTIONS(struct resolver_config, resolver_options),
                                                .has_shorthand = true, .check = check_resolver};

static const struct option limits_options[] = {
    {"header_size", offsetof(struct limits_config, header_size), parse_size, "64KiB", .min = KIB,
     .max = MIB, .help = "One block of headers or trailers, with 32 bytes more for each field."},
    {"message_size", offsetof(struct limits_config, message_size), parse_size, "64MiB", .min = 1,
     .max = 2 * GIB, .help = "A message that must be held whole. Plain proxying has no limit."},
    {"fanout_calls", offsetof(struct limits_config, fanout_calls), parse_count, "4096", .min = 1,
     .max = 1000000, .help = "The calls in one fan-out."},
    {"buffered_bytes", offsetof(struct limits_config, buffered_bytes), parse_size, "1GiB",
     .min = MIB, .max = 1024 * GIB, .help = "All that is held for calls, across the process."},
    {"connections", offsetof(struct limits_config, connections), parse_count, "50000", .min = 1,
     .max = 10000000, .help = "Client connections. At the limit, an idle one makes room."},
    {"idle_timeout", offsetof(struct limits_config, idle_timeout_ns), parse_duration_or_off, "10m",
     .min = MILLISECOND, .max = WEEK, .help = "Then a connection with no calls is closed; or off."},
    {"connection_age", offsetof(struct limits_config, connection_age_ns), parse_duration_or_off,
     "off", .min = MILLISECOND, .max = WEEK,
     .help = "After about this long a client is asked to reconnect; or off."},
    {"streams", offsetof(struct limits_config, streams), parse_count, "10000", .min = 1,
     .max = 1000000, .help = "Concurrent calls on one HTTP/2 connection."},
    {"handshake_timeout", offsetof(struct limits_config, handshake_timeout_ns), parse_duration,
     "10s", .min = MILLISECOND, .max = WEEK,
     .help = "For a new client to finish TLS and start to speak."},
    {"header_timeout", offsetof(struct limits_config, header_timeout_ns), parse_duration, "10s",
     .min = MILLISECOND, .max = WEEK, .help = "For a client to finish headers that it has begun."},
};
static const struct section limits_section = {"limits", "limits: {message_size: 64MiB}",
                                              OPTIONS(struct limits_config, limits_options)};

static void link_config(struct loader *loader, void *item) {
    struct config *config = item;
    config->admin.item.line = config_line(item, &config->admin.address);
    check_listener_is_new(loader, &config->admin);
    /* Each of these steps relies on everything before it being valid. */
    if (!loader->error_count) {
        warn_of_certificate_dates(loader);
        check_routes_can_match(loader);
    }
    if (!loader->error_count)
        link_fanouts(loader);
    for (size_t i = 0; i < config->upstreams.count && !loader->error_count; i++)
        link_upstream_headers(loader, &config->upstreams.at[i]);
}

static const struct option config_options[] = {
    {"workers", offsetof(struct config, workers), parse_workers, "auto", .min = 1, .max = 1024,
     .help = "Reactor threads. auto honours CPU affinity and the cgroup's quota."},
    {"access_log", offsetof(struct config, access_log), parse_log_target, "off",
     .help = "A line of JSON for each call: to stdout, or to a file."},
    {"admin", offsetof(struct config, admin.address), parse_address_or_off, "off",
     .help = "An address at which to serve /, /status, /metrics, /healthz and /readyz."},
    {"drain_timeout", offsetof(struct config, drain_timeout_ns), parse_duration, "30s", .max = WEEK,
     .help = "How long calls in flight may go on after SIGTERM."},
    {"resolvers", offsetof(struct config, resolvers), .section = &resolver_section,
     .shape = SHAPE_LIST, .help = "DNS servers to ask, in place of those in resolv.conf."},
    {"listeners", offsetof(struct config, listeners), .is_required = true,
     .section = &listener_section, .shape = SHAPE_LIST,
     .help = "Where to serve HTTP/2 and HTTP/1.1."},
    {"devices", offsetof(struct config, devices), .section = &device_section, .shape = SHAPE_MAP,
     .help = "Scarce resources that endpoints share. \"cpu:N\" and \"opencl:N\" tune local ones."},
    {"upstreams", offsetof(struct config, upstreams), .section = &upstream_section,
     .shape = SHAPE_MAP, .help = "Groups of backends."},
    {"routes", offsetof(struct config, routes), .is_required = true, .section = &route_section,
     .shape = SHAPE_LIST,
     .help = "The longest match wins, then the most conditions, then the first."},
    {"engine", offsetof(struct config, engine), .section = &engine_section,
     .help = "Work on this gateway's own devices."},
    {"limits", offsetof(struct config, limits), .section = &limits_section, .help = "Bounds."},
};
const struct section config_section = {
    "the configuration", "{listeners: [127.0.0.1:8080], routes: [{match: /, upstream: search}]}",
    OPTIONS(struct config, config_options), .link = link_config};
