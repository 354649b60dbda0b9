/* The `upstreams` section. */
#include "gateway/config/sections/sections.h"

enum { MAX_DESCRIPTORS_MIB = 64 };

#define HOW_TO_MAKE_ONE "make one with `protoc --include_imports -o FILE *.proto`"

static void check_balance(struct loader *loader, void *item) {
    struct balance_config *balance = item;
    bool has_key = config_is_set(&balance->hash.item);
    if (has_key && !config_line(item, &balance->kind))
        balance->kind = BALANCE_HASH;
    if ((balance->kind == BALANCE_HASH) != has_key)
        loader_error(loader, balance->item.line,
                     "the kind \"hash\" goes with a key; write `balance: {hash: x-user-id}`");
    else if (balance->spill_ns && !has_key)
        loader_error(loader, config_line(item, &balance->spill_ns),
                     "spill has no effect without hash; add a key, or remove it");
}

static const struct option balance_options[] = {
    {"kind", offsetof(struct balance_config, kind), &keyword_type, "least_request",
     KEYWORDS("least_request", "round_robin", "hash"),
     .help = "Pick an endpoint with few calls in flight, the next in turn, or one by `hash`."},
    {"hash", offsetof(struct balance_config, hash), .section = &request_key_section,
     .help = "Calls with the same value of this key go to the same endpoint."},
    {"spill", offsetof(struct balance_config, spill_ns), &duration_type,
     .help = "Once a hashed call has waited this long for a slot, any endpoint will do."},
};
static const struct section balance_section = {"balance", "balance: round_robin",
                                               OPTIONS(struct balance_config, balance_options),
                                               .has_shorthand = true, .check = check_balance};

static void read_descriptors(struct loader *loader, struct upstream_config *upstream) {
    unsigned line = config_line(&upstream->item, &upstream->descriptors);
    struct schema *builtin = loader->config->builtin;
    struct string file = {0};
    if (!loader_read_file(loader, line, "descriptors", upstream->descriptors, MAX_DESCRIPTORS_MIB,
                          &file))
        return;
    struct status status = schema_from_set(string_text(&file), builtin->pool, &upstream->schema);
    if (status.code != RPC_OK)
        loader_error(loader, line, "\"%s\" is not a usable descriptor set (%s); " HOW_TO_MAKE_ONE,
                     upstream->descriptors, status_message(&status).data);
    else if (upstream->schema->service_count == 0)
        loader_error(loader, line, "\"%s\" describes no service; " HOW_TO_MAKE_ONE,
                     upstream->descriptors);
    if (status.code == RPC_OK && !upstream->schema->fallback)
        upstream->schema->fallback = schema_retain(builtin);
    status_fini(&status);
    string_fini(&file);
}

static void check_health_protocol(struct loader *loader, const struct upstream_config *upstream) {
    const struct health_check_config *check = &upstream->health_check;
    bool is_grpc = upstream->connections.protocol == PROTOCOL_GRPC;
    if (is_grpc && check->settings.path)
        loader_error(loader, config_line(&check->item, &check->settings.path),
                     "a gRPC upstream is checked through grpc.health.v1; remove path, or give the "
                     "upstream an HTTP protocol");
    if (!is_grpc && check->settings.service)
        loader_error(loader, config_line(&check->item, &check->settings.service),
                     "an HTTP upstream has no service to check; write `path: /healthz`");
}

static void check_own_devices(struct loader *loader, const struct upstream_config *upstream) {
    const struct slot_queue_settings *own = &upstream->own_devices;
    const void *dependents[] = {&own->queue_limit, &own->on_cancel, &own->hold_limit_ns};
    for (size_t i = 0; i < LENGTH(dependents) && !own->slots; i++)
        if (config_line(&upstream->item, dependents[i]))
            loader_error(loader, config_line(&upstream->item, dependents[i]),
                         "queue_limit, on_cancel and hold_limit need \"slots\" beside them; add "
                         "that, or set them under devices");
}

static void check_upstream(struct loader *loader, void *item) {
    struct upstream_config *upstream = item;
    if (strcmp(upstream->item.name, "local") == 0)
        loader_error(
            loader, upstream->item.line,
            "the name \"local\" is reserved for the gateway's own services; choose another");
    check_own_devices(loader, upstream);
    check_health_protocol(loader, upstream);
    if (upstream->descriptors)
        read_descriptors(loader, upstream);

    upstream->balancing = (struct balance_settings){.kind = upstream->balance.kind,
                                                    .spill_ns = upstream->balance.spill_ns,
                                                    .ejection = upstream->eject.settings};
}

static void link_upstream(struct loader *loader, void *item) {
    struct upstream_config *upstream = item;
    upstream->connections.client =
        (struct client_settings){loader->config->limits.header_size, upstream->keepalive.settings};
    for (size_t i = 0; i < upstream->endpoints.count; i++)
        upstream->discovers |= upstream->endpoints.at[i].discover.text != NULL;
    link_shards(loader, upstream);
}

static void release_upstream(void *item) {
    struct upstream_config *upstream = item;
    schema_release(upstream->schema);
    tls_context_release(upstream->connections.tls);
    request_edits_release(upstream->connections.edits);
}

static const struct option upstream_options[] = {
    {"endpoints", offsetof(struct upstream_config, endpoints), .is_required = true,
     .section = &endpoint_section, .shape = SHAPE_LIST,
     .help = "The backends. Each entry has either `address` or `discover`."},
    {"protocol", offsetof(struct upstream_config, connections.protocol), &keyword_type, "grpc",
     KEYWORDS("grpc", "http2", "http1"),
     .help = "What the endpoints speak. With `http2` or `http1`, replies pass unchanged and JSON "
             "is not converted to gRPC."},
    {"balance", offsetof(struct upstream_config, balance), .section = &balance_section,
     .help = "How to choose an endpoint for each call."},
    {"health_check", offsetof(struct upstream_config, health_check),
     .section = &health_check_section,
     .help = "Check each endpoint actively, and skip those that fail. Off unless present."},
    {"eject", offsetof(struct upstream_config, eject), .section = &eject_section,
     .help = "Outlier detection: avoid an endpoint that keeps failing calls. On by default."},
    {"tls", offsetof(struct upstream_config, tls), .section = &upstream_tls_section,
     .help = "Connect with TLS, and verify each endpoint's name. The default is clear text."},
    {"authority", offsetof(struct upstream_config, authority), &text_type,
     .help = "The host, with an optional port, to put in requests instead of the caller's."},
    {"headers", offsetof(struct upstream_config, headers), .section = &upstream_header_section,
     .shape = SHAPE_MAP,
     .help = "Headers to set on every request. Each replaces the caller's of the same name."},
    {"keepalive", offsetof(struct upstream_config, keepalive), .section = &keepalive_section,
     .help = "Ping an HTTP/2 endpoint that has calls but has gone silent. On by default."},
    {"retry_budget", offsetof(struct upstream_config, retry_budget),
     .section = &retry_budget_section,
     .help = "Limits the retries and hedges that each reactor sends to this upstream."},
    {"descriptors", offsetof(struct upstream_config, descriptors), &path_type,
     .help = "A file from `protoc --include_imports -o FILE`, to use instead of reflection."},
    {"connect_timeout", offsetof(struct upstream_config, connections.connect_timeout_ns),
     &duration_type, "3s",
     .help = "How long an endpoint has to accept a connection and finish its handshakes."},
    {"slots", offsetof(struct upstream_config, own_devices.slots), &count_type, .min = 1,
     .max = 1000000,
     .help = "Gives each endpoint that names no `device` its own device, with this many slots. "
             "`queue_limit`, `on_cancel` and `hold_limit` apply to those devices."},
    QUEUE_OPTIONS(offsetof(struct upstream_config, own_devices)),
};
const struct section upstream_section = {"an upstream",
                                         "search: {endpoints: [127.0.0.1:9001]}",
                                         OPTIONS(struct upstream_config, upstream_options),
                                         .check = check_upstream,
                                         .link = link_upstream,
                                         .release = release_upstream};
