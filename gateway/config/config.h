/* The configuration, once it has been loaded and checked. It is then immutable, except that
 * discovery sets each endpoint's `host`. The option table in sections/ defines its keys. */
#pragma once

#include "engine/engine.h"
#include "engine/slots/slot_queue.h"
#include "gateway/config/tokens.h"
#include "rpc/base/arena.h"
#include "rpc/fanout/fanout.h"
#include "rpc/forward/retry_policy.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/schema.h"
#include "rpc/transport/trusted_proxies.h"
#include "rpc/upstream/health_checker.h"
#include "tls/context.h"

#include <stdio.h>

enum { CONFIG_MAX_KEYS = 32 };
#define LOCAL_UPSTREAM SIZE_MAX
/* The label of calls that match no route. It is not a valid `match` or `name`. */
#define UNROUTED "unrouted"

/* The first member of every struct that a YAML mapping is read into. */
struct config_item {
    const struct section *section;
    const char *name;                    /* The mapping's key. NULL for an entry of a list. */
    unsigned line;                       /* Zero if the file does not have the mapping. */
    unsigned key_lines[CONFIG_MAX_KEYS]; /* The line of each key, by row of the section. */
};

/* Whether the file has this section. */
static inline bool config_is_set(const struct config_item *item) {
    return item->line != 0;
}

#define CONFIG_LIST(type) \
    struct {              \
        type *at;         \
        size_t count;     \
    }

struct config_address {
    const char *text;
    struct location location;
};

struct identity_config {
    struct config_item item;
    struct tls_files files;
};

struct trusted_proxy_config {
    struct config_item item;
    const char *range;
};

struct listener_config {
    struct config_item item;
    struct config_address address;
    CONFIG_LIST(struct identity_config) identities;
    struct tls_context *tls; /* Made from the identities. NULL if there are none. */
    CONFIG_LIST(struct trusted_proxy_config) trusted_proxies;
    struct trusted_proxies proxies; /* From `trusted_proxies` and `proxy_protocol`. */
};

struct resolver_config {
    struct config_item item;
    struct config_address address;
};

struct device_config {
    struct config_item item;
    struct slot_queue_settings settings;
    size_t memory;      /* Zero if the key is absent. */
    bool is_only_local; /* The entry tunes an engine device, and no endpoint names it. */
};

struct endpoint_config {
    struct config_item item;
    struct config_address address; /* A copy of `discover`, if that key is given. */
    struct config_address discover;
    enum family family;
    size_t expect;      /* Zero for `any`, or if the key is absent. */
    const char *shard;  /* NULL if the key is absent. */
    size_t shard_index; /* Shards are numbered in the order in which the file first names them. */
    const char *device_name;
    struct device_config *device;
    struct host *host; /* A reference, which discovery sets if the address is a DNS name. */
};

struct health_check_config {
    struct config_item item;
    struct health_check_settings settings;
    bool is_on; /* The section is present, and its interval is not `off`. */
};

struct eject_config {
    struct config_item item;
    struct ejection_settings settings;
};

struct keepalive_config {
    struct config_item item;
    struct keepalive_settings settings;
};

struct retry_budget_config {
    struct config_item item;
    struct retry_budget_settings settings;
};

/* Which value of a request a setting goes by. See gateway/keys/key.h. */
struct key_config {
    struct config_item item;
    const char *header, *field, *claim;
    enum { CLIENT_ADDRESS, CLIENT_NAME } client;
    enum { KEY_NONE, KEY_HEADER, KEY_FIELD, KEY_CLIENT_ADDRESS, KEY_CLIENT_NAME, KEY_CLAIM } kind;
};

/* An entry of a route's `fields`. Its name is the field's path. */
struct field_config {
    struct config_item item;
    const char *value;
};

struct balance_config {
    struct config_item item;
    enum balance kind;
    struct key_config hash;
    int64_t spill_ns;
};

struct upstream_tls_config {
    struct config_item item;
    bool is_enabled;
    struct tls_files files;
    const char *server_name;
};

struct header_config {
    struct config_item item;
    const char *value;
};

struct upstream_config {
    struct config_item item;
    CONFIG_LIST(struct endpoint_config) endpoints; /* Sorted by `shard_index`. */
    struct balance_config balance;
    struct upstream_tls_config tls;
    const char *authority;
    CONFIG_LIST(struct header_config) headers;
    const char *descriptors;
    struct schema *schema;                  /* Read from `descriptors`, if that is given. */
    struct slot_queue_settings own_devices; /* From `slots`. Has zero slots without it. */
    struct health_check_config health_check;
    struct eject_config eject;
    struct keepalive_config keepalive;
    struct retry_budget_config retry_budget;
    struct connection_settings connections;
    struct balance_settings balancing; /* From `balance` and `eject`. */
    size_t shard_count;                /* Zero unless the endpoints name their shards. */
    bool discovers;                    /* Some endpoint has `discover`. */
    bool has_fanout;   /* A route fans out to the upstream, so each server must appear once. */
    bool may_fan_out;  /* A route or a Gather may call every endpoint, so duplicates are marked. */
    bool lacks_expect; /* Some endpoint has `discover` without `expect`. */
};

struct fanout_config {
    struct config_item item;
    struct container_rules rules;
};

enum order { ORDER_DESCENDING, ORDER_ASCENDING };

/* An entry of one of a merge's lists of fields. */
struct merge_field_config {
    struct config_item item;
    const char *field;
    enum order order; /* These two are only under `by`. */
    enum merge_text_form form;
};

struct top_k_config {
    struct config_item item;
    size_t default_count, max;
    const char *from;
};

struct offset_config {
    struct config_item item;
    const char *from;
};

struct merge_config {
    struct config_item item;
    enum merge_kind kind;
    const char *each, *field, *unique;
    CONFIG_LIST(struct merge_field_config) by, with, reducers[MERGE_REDUCER_COUNT];
    enum order order;
    struct top_k_config top_k;
    struct offset_config offset;
    enum { OTHERS_FAIL, OTHERS_LAST } others;
    struct merge_rules rules; /* Derived from the keys above. */
    bool has_rules;           /* Some rule names a field. */
};

struct client_name_config {
    struct config_item item;
    const char *name;
};

/* An entry of a JWT's `audience` or `require`. In `require`, its name is the claim's. */
struct claim_config {
    struct config_item item;
    const char *value;
};

/* The server of a `jwks_url`, as an upstream that no route can name. */
struct jwks_server {
    struct upstream_config upstream;
    struct endpoint_config endpoint;
    struct text authority, target;
};

struct jwt_config {
    struct config_item item;
    const char *issuer, *jwks_url, *jwks_file, *jwks_ca;
    int64_t refresh_ns;
    CONFIG_LIST(struct claim_config) audiences, require;
    CONFIG_LIST(struct header_config) forward; /* Each value names a claim. */
    bool forwards_token;
    size_t provider_index;
    /* A section that is in the configuration's `providers` has one of these two. */
    struct jwks_server *server;
    struct jwks *keys;
};

struct rate_config {
    const char *text;
    size_t count; /* The number in `text`, rounded up. */
    int64_t interval_ns;
};

struct rate_limit_config {
    struct config_item item;
    struct rate_config rate;
    size_t burst;
    struct key_config by;
};

struct header_edits_config {
    struct config_item item;
    CONFIG_LIST(struct header_config) set, remove; /* In `remove`, each value is a name. */
    struct header_edits edits;
};

struct auth_config {
    struct config_item item;
    const char *tokens_file;
    struct token_set tokens;
    CONFIG_LIST(struct client_name_config) client_names;
    struct jwt_config jwt;
};

struct origin_config {
    struct config_item item;
    const char *origin;
    /* The text before and after `*`, without a default port. `suffix` is absent without `*`. */
    struct text prefix, suffix;
};

struct code_config {
    struct config_item item;
    int failure; /* The status code, minus RPC_CANCELLED. */
};

struct retry_config {
    struct config_item item;
    size_t attempts;
    CONFIG_LIST(struct code_config) codes;
    int64_t backoff_ns;
};

struct json_config {
    struct config_item item;
    struct json_style style;
};

/* An entry of a route's `split`. Its name is an upstream's. */
struct split_config {
    struct config_item item;
    size_t weight;
    struct route_config *variant; /* A shallow copy of the route, with this upstream. */
};

struct mirror_config {
    struct config_item item;
    const char *upstream_name;
    size_t upstream;
    double percent;
};

struct tracing_config {
    struct config_item item;
    const char *upstream_name, *service;
    size_t upstream;
    double sample;
};

struct route_config {
    struct config_item item;
    const char *name;                  /* NULL if the key is absent. See route_name. */
    size_t position, host_specificity; /* For route_compare_precedence. */
    /* With a split, `upstream` is the one with the largest weight. It supplies the types that are
     * needed before a call is assigned, and those that reflection shows. */
    CONFIG_LIST(struct split_config) split;
    size_t total_weight;
    struct mirror_config mirror;
    const char *match, *host, *upstream_name;
    CONFIG_LIST(struct header_config) headers;
    CONFIG_LIST(struct field_config) fields;
    struct auth_config auth;
    const struct headers *identity_headers; /* The names in every route's `forward`, or NULL. */
    struct rate_limit_config rate_limit;
    struct header_edits_config request_headers, reply_headers;
    CONFIG_LIST(struct origin_config) origins;
    struct fanout_config fanout;
    struct merge_config merge;
    struct json_config json;
    bool serves_rest, wait_for_ready, has_retry_policy;
    enum priority priority;
    int64_t timeout_ns; /* Zero for none. */
    struct key_config share_by;
    struct reply_timeouts reply_timeouts;
    struct retry_config retry;
    struct retry_policy retry_policy; /* From `retry`, `hedge` and the upstream's budget. */
    size_t upstream;                  /* An index into the upstreams, or LOCAL_UPSTREAM. */
};

struct object_config {
    struct config_item item;
    const char *path;
    size_t first_id;
    struct npy *file;
};

struct batch_config {
    struct config_item item;
    size_t rows;
};

struct models_config {
    struct config_item item;
    const char *path;
    CONFIG_LIST(struct batch_config) batches;
};

struct engine_config {
    struct config_item item;
    CONFIG_LIST(struct object_config) objects;
    struct models_config models;
    const char *peers_name;
    size_t peers; /* An index into the upstreams. Valid only if `peers_name` is set. */
    struct engine_settings settings;
};

struct limits_config {
    struct config_item item;
    size_t header_size, message_size, fanout_calls, buffered_bytes, connections, streams;
    int64_t handshake_timeout_ns, header_timeout_ns;
    int64_t idle_timeout_ns, connection_age_ns; /* Zero for `off`. */
};

struct config {
    struct config_item item;
    size_t workers;
    const char *access_log;       /* "stdout", a path, or NULL. */
    struct listener_config admin; /* `address.text` is NULL if the admin port is off. */
    int64_t drain_delay_ns, drain_timeout_ns;
    CONFIG_LIST(struct resolver_config) resolvers;
    CONFIG_LIST(struct listener_config) listeners;
    CONFIG_LIST(struct device_config) devices;
    CONFIG_LIST(struct upstream_config) upstreams;
    CONFIG_LIST(struct route_config) routes;
    struct tracing_config tracing;
    struct engine_config engine;
    struct limits_config limits;

    const char *path;       /* NULL if the configuration came from flags. */
    struct schema *builtin; /* Describes the gateway's own services and types. */
    CONFIG_LIST(struct jwt_config *) providers; /* The first section with each source of keys. */
    struct arena arena;
};

/* These add a line to `errors` for each error or warning, and return NULL after any error. */
struct config *config_from_file(const char *path, struct string *errors);
/* Makes one listener, with a route to a comma-separated list of endpoints, routes to a folder of
 * models, or both. Either may be NULL. */
struct config *config_from_flags(const char *listen, const char *upstreams, const char *models,
                                 struct string *errors);
/* Accepts NULL. */
void config_free(struct config *config);

static inline bool route_has_auth(const struct route_config *route) {
    return config_is_set(&route->auth.item);
}

static inline bool route_has_jwt(const struct route_config *route) {
    return config_is_set(&route->auth.jwt.item);
}

/* Among routes with the same `match`, the one with the most conditions wins. */
static inline size_t route_condition_count(const struct route_config *route) {
    return route->headers.count + route->fields.count + (route->host != NULL);
}

/* Orders two routes of one array that have the same `match`. The one that wins comes first. */
int route_compare_precedence(const struct route_config *a, const struct route_config *b);

/* The route's label in metrics, logs and spans. */
static inline const char *route_name(const struct route_config *route) {
    return route->name ? route->name : route->match;
}

/* A route has one variant for each upstream of its split. Without a split it is its own. */
static inline size_t route_variant_count(const struct route_config *route) {
    return route->split.count ? route->split.count : 1;
}

static inline const struct route_config *route_variant(const struct route_config *route,
                                                       size_t index) {
    return route->split.count ? route->split.at[index].variant : route;
}

/* Returns NULL if the route sends no calls to `upstream`. */
const struct route_config *route_variant_for(const struct route_config *route, size_t upstream);

/* Whether the route's `match` applies to `path`. Ignores the route's conditions. */
bool route_covers(const struct route_config *route, struct text path);

/* A `local` route for /v2/ also covers /v2, which is that protocol's path for the server itself. */
bool route_covers_inference_root(const struct route_config *route);

/* Checks the route's `top_k` and `sum` against the replies of the methods that it covers. Succeeds
 * if they suit one of those methods, or if the route covers none. */
MUST_USE struct status route_check_fields(const struct route_config *route,
                                          const struct schema *schema);

/* Prints every key, with its default, its meaning and the values that it accepts. */
void config_print_keys(FILE *out);
