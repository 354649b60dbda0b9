/* The one table of configuration keys. It drives reading, defaults, checks and --help. */
#include "gateway/config/checks.h"
#include "gateway/config/engine.h"
#include "gateway/config/repeats.h"
#include "gateway/config/security.h"
#include "gateway/config/upstream_headers.h"
#include "gateway/config/values.h"

#define KEYWORDS(...) .keywords = ((const char *const[]){__VA_ARGS__, NULL})
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define WEEK (SECOND * 3600 * 24 * 7)

static const struct option listener_options[] = {
    {"address", offsetof(struct listener_config, address), parse_address, .is_required = true,
     .help = "HOST:PORT, \"[IPV6]:PORT\" or unix:PATH. Port 0 lets the kernel choose."},
    {"tls", offsetof(struct listener_config, identities), .section = &listener_tls_section,
     .shape = SHAPE_LIST, .help = "Serve TLS 1.2 and 1.3, with ALPN. Of several, SNI chooses one."},
};
static const struct section listener = {"a listener", "- address: 127.0.0.1:8080",
                                        OPTIONS(struct listener_config, listener_options),
                                        .check = check_listener, .has_shorthand = true};

static const struct option resolver_options[] = {
    {"address", offsetof(struct resolver_config, address), parse_address, .is_required = true,
     .min = 1, .help = "IP:PORT."},
};
static const struct section resolver = {"a resolver", "- 10.0.0.2:53",
                                        OPTIONS(struct resolver_config, resolver_options),
                                        .has_shorthand = true, .check = check_resolver};

/* The rows that a device shares with an upstream's `slots` shorthand. */
// clang-format off
#define QUEUE_OPTIONS(base)                                                                        \
    {"queue_limit", (base) + offsetof(struct slot_queue_settings, queue_limit), parse_count, "1024",   \
     .max = 1000000, .help = "Calls that may wait for a slot; more are refused."},                 \
    {"on_cancel", (base) + offsetof(struct slot_queue_settings, on_cancel), parse_keyword, "release",  \
     KEYWORDS("release", "hold"),                                                                  \
     .help = "With hold, a cancelled call runs on and keeps its slot."},                           \
    {"hold_limit", (base) + offsetof(struct slot_queue_settings, hold_limit_ns), parse_duration,       \
     "60s", .min = MILLISECOND, .max = WEEK, .help = "How long after the cancel it may do so."}
// clang-format on

static const struct option device_options[] = {
    {"slots", offsetof(struct device_config, settings.slots), parse_count, "1", .min = 1,
     .max = 1000000, .help = "Calls that run at once, over all upstreams and reactors."},
    QUEUE_OPTIONS(offsetof(struct device_config, settings)),
    {"memory", offsetof(struct device_config, memory), parse_size, .min = KIB, .max = 65536 * GIB,
     .help = "A local device's budget for objects, if not half of its memory."},
};
static const struct section device = {"a device", "gpu0: {slots: 1}",
                                      OPTIONS(struct device_config, device_options)};

static const struct option endpoint_options[] = {
    {"address", offsetof(struct endpoint_config, address), parse_address, .min = 1,
     .help = "HOST:PORT, \"[IPV6]:PORT\" or unix:PATH."},
    {"discover", offsetof(struct endpoint_config, discover), parse_address, .min = 1,
     .help = "NAME:PORT, in place of an address. Each address of the name is an endpoint."},
    {"expect", offsetof(struct endpoint_config, expect), parse_count_or_any, .min = 1,
     .max = HOST_ADDRESSES, .help = "How many it should have, or any. Each one short is down."},
    {"family", offsetof(struct endpoint_config, family), parse_keyword, "auto",
     KEYWORDS("auto", "ipv4", "ipv6"), .help = "Which of a name's addresses to use."},
    {"device", offsetof(struct endpoint_config, device_name), parse_text,
     .help = "The device whose slot a call to it needs."},
};
static const struct section endpoint = {"an endpoint", "- {address: 127.0.0.1:9001}",
                                        OPTIONS(struct endpoint_config, endpoint_options),
                                        .has_shorthand = true, .check = check_endpoint};

static const struct option health_check_options[] = {
    {"interval", offsetof(struct health_check_config, settings.interval_ns), parse_duration_or_off,
     "2s", .min = 10 * MILLISECOND, .max = WEEK, .help = "From one check to the next; or off."},
    {"timeout", offsetof(struct health_check_config, settings.timeout_ns), parse_duration,
     .min = MILLISECOND, .max = WEEK, .help = "For the answer, if not one and a half intervals."},
    {"service", offsetof(struct health_check_config, settings.service), parse_text,
     .help = "For gRPC: the service to ask about, if not the whole server."},
    {"path", offsetof(struct health_check_config, settings.path), parse_text,
     .help = "For HTTP: what to GET."},
};
static const struct section health_check = {
    "health_check", "health_check: {interval: 2s}",
    OPTIONS(struct health_check_config, health_check_options), .has_shorthand = true,
    .check = check_health_check};

static const struct option eject_options[] = {
    {"failures", offsetof(struct eject_config, settings.failures), parse_count_or_off, "5",
     .min = 1, .max = 1000000, .help = "Failed calls in a row that eject an endpoint; or off."},
    {"time", offsetof(struct eject_config, settings.time_ns), parse_duration, "4s",
     .min = MILLISECOND, .max = WEEK, .help = "For how long, at first."},
};
static const struct section eject = {"eject", "eject: {failures: 5}",
                                     OPTIONS(struct eject_config, eject_options),
                                     .has_shorthand = true};

static const struct option keepalive_options[] = {
    {"interval", offsetof(struct keepalive_config, settings.interval_ns), parse_duration_or_off,
     "10s", .min = MILLISECOND, .max = WEEK,
     .help = "The silence, with calls outstanding, after which to ping; or off."},
    {"timeout", offsetof(struct keepalive_config, settings.timeout_ns), parse_duration, "5m",
     .min = MILLISECOND, .max = WEEK,
     .help = "For the answer. Then its running calls are cut off."},
};
static const struct section keepalive = {"keepalive", "keepalive: {interval: 10s, timeout: 5m}",
                                         OPTIONS(struct keepalive_config, keepalive_options),
                                         .has_shorthand = true};

static const struct option retry_budget_options[] = {
    {"percent", offsetof(struct retry_budget_config, settings.percent), parse_count, "20",
     .max = 2000, .help = "Retries and hedges, for each 100 calls of the last 5 to 10 seconds."},
    {"floor", offsetof(struct retry_budget_config, settings.floor), parse_count, "50",
     .max = 1000000, .help = "How many more are allowed in that time."},
};
static const struct section retry_budget = {
    "retry_budget", "retry_budget: {percent: 20}",
    OPTIONS(struct retry_budget_config, retry_budget_options)};

static const struct option balance_options[] = {
    {"kind", offsetof(struct balance_config, kind), parse_keyword, "least_request",
     KEYWORDS("least_request", "round_robin", "hash"), .help = "Which endpoint gets a call."},
    {"hash", offsetof(struct balance_config, hash), parse_header_name,
     .help = "Send calls with the same value of this header to the same endpoint."},
};
static const struct section balance = {"balance", "balance: round_robin",
                                       OPTIONS(struct balance_config, balance_options),
                                       .has_shorthand = true, .check = check_balance};

static const struct option upstream_header_options[] = {
    {"value", offsetof(struct header_config, value), parse_text, .is_required = true,
     .help = "It is never logged or shown."},
};
static const struct section upstream_header = {
    "an upstream's header", "x-api-key: \"${KEY}\"",
    OPTIONS(struct header_config, upstream_header_options), .has_shorthand = true,
    .check = check_upstream_header};

static const struct option upstream_options[] = {
    {"endpoints", offsetof(struct upstream_config, endpoints), .is_required = true,
     .section = &endpoint, .shape = SHAPE_LIST, .help = "The backends."},
    {"protocol", offsetof(struct upstream_config, connections.protocol), parse_keyword, "grpc",
     KEYWORDS("grpc", "http2", "http1"), .help = "What the endpoints speak."},
    {"balance", offsetof(struct upstream_config, balance), .section = &balance,
     .help = "The balancer."},
    {"health_check", offsetof(struct upstream_config, health_check), .section = &health_check,
     .help = "Ask each endpoint how it is, and skip those that fail."},
    {"eject", offsetof(struct upstream_config, eject), .section = &eject,
     .help = "Avoid an endpoint that keeps failing calls."},
    {"tls", offsetof(struct upstream_config, tls), .section = &upstream_tls_section,
     .help = "Speak TLS to the endpoints, and verify their names."},
    {"authority", offsetof(struct upstream_config, authority), parse_text,
     .help = "The host that requests to it name, in place of the caller's."},
    {"headers", offsetof(struct upstream_config, headers), .section = &upstream_header,
     .shape = SHAPE_MAP,
     .help = "Set on every request to it, in place of the caller's of those names."},
    {"keepalive", offsetof(struct upstream_config, keepalive), .section = &keepalive,
     .help = "Ping an HTTP/2 endpoint that has calls and has gone silent."},
    {"retry_budget", offsetof(struct upstream_config, retry_budget), .section = &retry_budget,
     .help = "Bounds the retries and hedges of each reactor."},
    {"descriptors", offsetof(struct upstream_config, descriptors), parse_path,
     .help = "A file from `protoc --include_imports -o`, in place of reflection."},
    {"connect_timeout", offsetof(struct upstream_config, connections.connect_timeout_ns),
     parse_duration, "3s", .min = MILLISECOND, .max = WEEK,
     .help = "For an endpoint to accept a connection, and finish its handshakes."},
    {"slots", offsetof(struct upstream_config, own_devices.slots), parse_count, .min = 1,
     .max = 1000000, .help = "Make each endpoint without a device one of its own."},
    QUEUE_OPTIONS(offsetof(struct upstream_config, own_devices)),
};
static const struct section upstream = {"an upstream", "search: {endpoints: [127.0.0.1:9001]}",
                                        OPTIONS(struct upstream_config, upstream_options),
                                        .check = check_upstream};

static const struct option header_options[] = {
    {"value", offsetof(struct header_config, value), parse_text, .is_required = true,
     .help = "Compared exactly."},
};
static const struct section header = {"a header", "x-tier: interactive",
                                      OPTIONS(struct header_config, header_options),
                                      .has_shorthand = true, .check = check_header};

static const struct option fanout_options[] = {
    {"policy", offsetof(struct fanout_config, rules.policy), parse_keyword, .is_required = true,
     KEYWORDS("all", "partial", "first", "quorum"), .help = "Which calls must succeed."},
    {"quorum", offsetof(struct fanout_config, rules.quorum), parse_count, .min = 1, .max = 16384,
     .help = "How many make a quorum, if not a majority."},
    {"wait_for_all", offsetof(struct fanout_config, rules.wait_for_all), parse_boolean, "false",
     .help = "Let every call finish, even once the outcome is known."},
};
static const struct section fanout = {"fanout", "fanout: {policy: quorum, quorum: 2}",
                                      OPTIONS(struct fanout_config, fanout_options),
                                      .has_shorthand = true, .check = check_fanout};

static const struct option sum_options[] = {
    {"field", offsetof(struct sum_config, field), parse_text, .is_required = true,
     .help = "A numeric field of the reply."},
};
static const struct section sum = {"a sum", "sum: [total]", OPTIONS(struct sum_config, sum_options),
                                   .has_shorthand = true};

static const struct option merge_options[] = {
    {"kind", offsetof(struct merge_config, kind), parse_keyword, "one",
     KEYWORDS("one", "concat", "stream"), .help = "Must be named for all and partial."},
    {"top_k", offsetof(struct merge_config, rule.top_k), parse_count, .min = 1, .max = 1000000000,
     .help = "Keep this many entries of `field`."},
    {"field", offsetof(struct merge_config, field), parse_text,
     .help = "A repeated message field of the reply."},
    {"by", offsetof(struct merge_config, by), parse_text,
     .help = "The numeric field that ranks those entries."},
    {"order", offsetof(struct merge_config, order), parse_keyword, "descending",
     KEYWORDS("descending", "ascending"), .help = "Largest first, or smallest."},
    {"sum", offsetof(struct merge_config, sums), .section = &sum, .shape = SHAPE_LIST,
     .help = "Fields to add up."},
};
static const struct section merge = {"merge", "merge: concat",
                                     OPTIONS(struct merge_config, merge_options),
                                     .check = check_merge, .has_shorthand = true};

static const struct option code_options[] = {
    {"code", offsetof(struct code_config, failure), parse_keyword, .is_required = true,
     KEYWORDS("cancelled", "unknown", "invalid_argument", "deadline_exceeded", "not_found",
              "already_exists", "permission_denied", "resource_exhausted", "failed_precondition",
              "aborted", "out_of_range", "unimplemented", "internal", "unavailable", "data_loss",
              "unauthenticated"),
     .help = "A gRPC status."},
};
static const struct section code = {"a code", "codes: [unavailable]",
                                    OPTIONS(struct code_config, code_options),
                                    .has_shorthand = true};

static const struct option retry_options[] = {
    {"attempts", offsetof(struct retry_config, attempts), parse_count, "3", .min = 1, .max = 10,
     .help = "The most, with the first."},
    {"codes", offsetof(struct retry_config, codes), .section = &code, .shape = SHAPE_LIST,
     .help = "The failures to retry, if not only unavailable."},
    {"backoff", offsetof(struct retry_config, backoff_ns), parse_duration, "25ms",
     .max = 60 * SECOND,
     .help = "The longest wait before the first retry. It doubles, four times."},
};
static const struct section retry = {"retry", "retry: {attempts: 3, codes: [unavailable]}",
                                     OPTIONS(struct retry_config, retry_options),
                                     .has_shorthand = true, .check = check_retry};

static const struct option route_options[] = {
    {"match", offsetof(struct route_config, match), parse_text, .is_required = true,
     .help = "The exact path; or a prefix, if it ends in / or a dot."},
    {"host", offsetof(struct route_config, host), parse_text,
     .help = "Only for this host, on any port unless one is given."},
    {"headers", offsetof(struct route_config, headers), .section = &header, .shape = SHAPE_MAP,
     .help = "Only for requests with all these headers."},
    {"upstream", offsetof(struct route_config, upstream_name), parse_text, .is_required = true,
     .help = "Where the calls go. `local` is the gateway's own services."},
    {"auth", offsetof(struct route_config, auth), .section = &auth_section,
     .help = "Who may call. With both keys, a caller needs both."},
    {"fanout", offsetof(struct route_config, fanout), .section = &fanout,
     .help = "Send each call to every endpoint."},
    {"merge", offsetof(struct route_config, merge), .section = &merge,
     .help = "How a fan-out's replies become one."},
    {"timeout", offsetof(struct route_config, timeout_ns), parse_duration, .min = MILLISECOND,
     .max = WEEK, .help = "The longest that a call may take, queueing included."},
    {"wait_for_ready", offsetof(struct route_config, wait_for_ready), parse_boolean, "false",
     .help = "Wait for an endpoint that is down, rather than fail."},
    {"priority", offsetof(struct route_config, priority), parse_keyword, "normal",
     KEYWORDS("high", "normal", "low"), .help = "The calls' rank in device queues."},
    {"retry", offsetof(struct route_config, retry), .section = &retry,
     .help = "Send a failed call again, though it may have run."},
    {"hedge", offsetof(struct route_config, repeats.hedge_ns), parse_duration_or_off,
     .min = MILLISECOND, .max = WEEK,
     .help = "With no answer after this long, call another endpoint too."},
};
static const struct section route = {"a route", "- {match: /, upstream: search}",
                                     OPTIONS(struct route_config, route_options),
                                     .check = check_route};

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
static const struct section limits = {"limits", "limits: {message_size: 64MiB}",
                                      OPTIONS(struct limits_config, limits_options)};

static const struct option config_options[] = {
    {"workers", offsetof(struct config, workers), parse_workers, "auto", .min = 1, .max = 1024,
     .help = "Reactor threads. auto honours CPU affinity and the cgroup's quota."},
    {"access_log", offsetof(struct config, access_log), parse_log_target, "off",
     .help = "A line of JSON for each call: to stdout, or to a file."},
    {"admin", offsetof(struct config, admin.address), parse_address_or_off, "off",
     .help = "An address at which to serve /, /status, /metrics, /healthz and /readyz."},
    {"drain_timeout", offsetof(struct config, drain_timeout_ns), parse_duration, "30s", .max = WEEK,
     .help = "How long calls in flight may go on after SIGTERM."},
    {"resolvers", offsetof(struct config, resolvers), .section = &resolver, .shape = SHAPE_LIST,
     .help = "DNS servers to ask, in place of those in resolv.conf."},
    {"listeners", offsetof(struct config, listeners), .is_required = true, .section = &listener,
     .shape = SHAPE_LIST, .help = "Where to serve HTTP/2 and HTTP/1.1."},
    {"devices", offsetof(struct config, devices), .section = &device, .shape = SHAPE_MAP,
     .help = "Scarce resources that endpoints share. \"cpu:N\" and \"opencl:N\" tune local ones."},
    {"upstreams", offsetof(struct config, upstreams), .section = &upstream, .shape = SHAPE_MAP,
     .help = "Groups of backends."},
    {"routes", offsetof(struct config, routes), .is_required = true, .section = &route,
     .shape = SHAPE_LIST,
     .help = "The longest match wins, then the most conditions, then the first."},
    {"engine", offsetof(struct config, engine), .section = &engine_section,
     .help = "Work on this gateway's own devices."},
    {"limits", offsetof(struct config, limits), .section = &limits, .help = "Bounds."},
};
const struct section config_section = {
    "the configuration", "{listeners: [127.0.0.1:8080], routes: [{match: /, upstream: search}]}",
    OPTIONS(struct config, config_options)};
