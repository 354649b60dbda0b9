/* The option table, which drives reading, defaults, checks and --help. Each file in this folder
 * holds the keys and the checks of a few related sections. root.c has the top level.
 *
 * To add a key, add a field to config.h and a row to the section's options. To add a section, write
 * it in a new file, declare it here, and add a row to the section that contains it. Then run
 * docs/reference/generate. */
#pragma once

#include "gateway/config/values.h"

extern const struct section config_section, listener_section, listener_tls_section, device_section,
    upstream_section, endpoint_section, health_check_section, eject_section, keepalive_section,
    retry_budget_section, upstream_tls_section, upstream_header_section, route_section,
    header_section, auth_section, retry_section, fanout_section, merge_section, engine_section,
    models_section, split_section, mirror_section, tracing_section, json_section, origin_section,
    jwt_section, rate_limit_section, header_edits_section;

#define OPTIONS(type, rows) .size = sizeof(type), .options = (rows), .option_count = LENGTH(rows)
#define KEYWORDS(...) .keywords = ((const char *const[]){__VA_ARGS__, NULL})
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* The rows that a device shares with an upstream's `slots` shorthand. */
// clang-format off
#define QUEUE_OPTIONS(base)                                                                        \
    {"queue_limit", (base) + offsetof(struct slot_queue_settings, queue_limit), &count_type,       \
     "1024", .max = 1000000, .help = "How many calls may wait for a slot on the device."},         \
    {"on_cancel", (base) + offsetof(struct slot_queue_settings, on_cancel), &keyword_type,         \
     "release", KEYWORDS("release", "hold"),                                                       \
     .help = "With `hold`, a cancelled call keeps its slot until the backend answers."},           \
    {"hold_limit", (base) + offsetof(struct slot_queue_settings, hold_limit_ns), &duration_type,   \
     "60s", .help = "With `on_cancel: hold`, how long a call may keep its slot after the cancel."}
// clang-format on

extern const struct section request_key_section, route_field_section;

/* These take a listener_config. */
void read_listener_tls(struct loader *loader, void *item);
void check_listener_is_new(struct loader *loader, void *item);

/* Checks the endpoints' shards, sorts the endpoints by shard, and sets `shard_count`. */
void link_shards(struct loader *loader, struct upstream_config *upstream);
/* Checks the upstream's `headers` and `authority`, and sets its `connections.edits`. */
void link_upstream_headers(struct loader *loader, struct upstream_config *upstream);

/* Takes a header_config that is an entry of a map, and puts its name in lower case. */
void check_header_name(struct loader *loader, void *item);
void check_header_value(struct loader *loader, const struct header_config *header);
/* Returns false after reporting a name that gRPC does not allow. */
bool check_metadata_name(struct loader *loader, const struct header_config *header);
/* Reports a pseudo-header, or a header that frames a request or a reply. */
void check_editable_header(struct loader *loader, unsigned line, const char *setting,
                           const char *name);

/* Resolves a route's `upstream`, and checks the keys that depend on it. */
void link_route_upstream(struct loader *loader, struct route_config *route);
/* Makes the variants of a route that has a split, and chooses its `upstream`. */
void link_split(struct loader *loader, struct route_config *route);
/* Call it once the route's `upstream` is known. */
void check_mirror(struct loader *loader, const struct route_config *route);

/* In these, `upstream` is the route's upstream, or NULL for `local`. */
void link_retry_policy(struct loader *loader, struct route_config *route,
                       const struct upstream_config *upstream);
void check_json_upstream(struct loader *loader, const struct route_config *route,
                         const struct upstream_config *upstream);
void check_header_edits(struct loader *loader, const struct route_config *route,
                        const struct upstream_config *upstream);
void check_fanout_upstream(struct loader *loader, const struct route_config *route,
                           const struct upstream_config *upstream);

/* These need a configuration whose routes are linked, and that has no errors so far. */
void check_routes_can_match(struct loader *loader);
void check_keys(struct loader *loader);
/* Sets each route's `identity_headers`. */
void link_identity_headers(struct loader *loader);
void check_route_match(struct loader *loader, const struct route_config *route);
void check_rest_bindings(struct loader *loader);
/* Checks each fan-out's endpoints, and sets `has_fanout`, `may_fan_out` and `lacks_expect`. */
void link_fanouts(struct loader *loader);
