/* The configuration, checked and immutable. options.c has the table that defines its keys. */
#pragma once

#include "engine/engine.h"
#include "engine/slots/slot_queue.h"
#include "gateway/config/tokens.h"
#include "rpc/base/arena.h"
#include "rpc/fanout/fanout.h"
#include "rpc/forward/retry_policy.h"
#include "rpc/protobuf/schema.h"
#include "rpc/upstream/health_checker.h"
#include "tls/context.h"

#include <stdio.h>

enum { CONFIG_MOST_KEYS = 32 };
#define LOCAL_UPSTREAM SIZE_MAX

/* The start of every struct that a YAML mapping is read into. */
struct config_item {
    const struct section *section;
    const char *name;                     /* Its key, if it is an entry of a map. */
    unsigned line;                        /* Zero if the file does not have it. */
    unsigned key_lines[CONFIG_MOST_KEYS]; /* By row of the section. */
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

struct listener_config {
    struct config_item item;
    struct config_address address;
    CONFIG_LIST(struct identity_config) identities;
    struct tls_context *tls; /* Made of the sites; NULL if there are none. */
};

struct resolver_config {
    struct config_item item;
    struct config_address address;
};

struct device_config {
    struct config_item item;
    struct slot_queue_settings settings;
    size_t memory;      /* Zero if it is not given. */
    bool is_only_local; /* It tunes a device of the engine's, and no endpoint names it. */
};

struct endpoint_config {
    struct config_item item;
    struct config_address address; /* With `discover`, a copy of that. */
    struct config_address discover;
    enum family family;
    size_t expect; /* Zero for any. */
    const char *device_name;
    const struct device_config *device;
    struct host *host; /* A reference, which the directory sets if the address has a name. */
};

struct health_check_config {
    struct config_item item;
    struct health_check_settings settings;
    bool is_on;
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

struct balance_config {
    struct config_item item;
    enum balance kind;
    const char *hash;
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
    CONFIG_LIST(struct endpoint_config) endpoints;
    struct balance_config balance;
    struct upstream_tls_config tls;
    const char *authority;
    CONFIG_LIST(struct header_config) headers;
    const char *descriptors;
    struct schema *schema;                  /* Read from `descriptors`; or NULL. */
    struct slot_queue_settings own_devices; /* The `slots` shorthand; no slots without it. */
    struct health_check_config health_check;
    struct eject_config eject;
    struct keepalive_config keepalive;
    struct retry_budget_config retry_budget;
    struct connection_settings connections;
    struct balance_settings balancing; /* From `balance` and `eject`. */
    bool discovers;                    /* Some endpoint does. */
    bool has_fanout;      /* A route fans out to it, so it must list each server once. */
    bool is_broadcast_to; /* By such a route or by a Gather, so its repeats must be known. */
    bool lacks_expect;    /* Some `discover` does. */
};

struct fanout_config {
    struct config_item item;
    struct container_rules rules;
};

struct sum_config {
    struct config_item item;
    const char *field;
};

enum order { ORDER_DESCENDING, ORDER_ASCENDING };

struct merge_config {
    struct config_item item;
    enum merge_kind kind;
    const char *field, *by;
    enum order order;
    CONFIG_LIST(struct sum_config) sums;
    struct merge_rule rule;
    bool has_fields; /* Whether `rule` says anything. */
};

struct client_name_config {
    struct config_item item;
    const char *name;
};

struct auth_config {
    struct config_item item;
    const char *tokens_file;
    struct token_set tokens;
    CONFIG_LIST(struct client_name_config) client_names;
};

struct code_config {
    struct config_item item;
    int failure; /* Counting from RPC_CANCELLED. */
};

struct retry_config {
    struct config_item item;
    size_t attempts;
    CONFIG_LIST(struct code_config) codes;
    int64_t backoff_ns;
};

struct route_config {
    struct config_item item;
    const char *match, *host, *upstream_name;
    CONFIG_LIST(struct header_config) headers;
    struct auth_config auth;
    struct fanout_config fanout;
    struct merge_config merge;
    int64_t timeout_ns; /* Zero for none. */
    bool wait_for_ready, has_repeats;
    enum priority priority;
    struct retry_config retry;
    struct retry_policy repeats; /* From `retry`, `hedge` and the upstream's budget. */
    size_t upstream;             /* An index into the upstreams, or LOCAL_UPSTREAM. */
};

struct object_config {
    struct config_item item;
    const char *path;
    size_t first_id;
    struct npy *file;
};

struct engine_config {
    struct config_item item;
    CONFIG_LIST(struct object_config) objects;
    const char *peers_name;
    size_t peers; /* An index into the upstreams, if there is that name. */
    struct engine_settings settings;
};

struct limits_config {
    struct config_item item;
    size_t header_size, message_size, fanout_calls, buffered_bytes, connections, streams;
    int64_t handshake_timeout_ns, header_timeout_ns;
    int64_t idle_timeout_ns, connection_age_ns; /* Zero if they are off. */
};

struct config {
    struct config_item item;
    size_t workers;
    const char *access_log;       /* "stdout", a path, or NULL. */
    struct listener_config admin; /* With no address text if it is off. */
    int64_t drain_timeout_ns;
    CONFIG_LIST(struct resolver_config) resolvers;
    CONFIG_LIST(struct listener_config) listeners;
    CONFIG_LIST(struct device_config) devices;
    CONFIG_LIST(struct upstream_config) upstreams;
    CONFIG_LIST(struct route_config) routes;
    struct engine_config engine;
    struct limits_config limits;

    const char *path;       /* NULL if it came from flags. */
    struct schema *builtin; /* The gateway's own services and types. */
    struct arena arena;
};

/* These return NULL after adding a line to `errors` for each mistake. Warnings go there too. */
struct config *config_from_file(const char *path, struct string *errors);
/* One listener and one route, to a comma-separated list of endpoints. */
struct config *config_from_flags(const char *listen, const char *upstreams, struct string *errors);

void config_free(struct config *config);

/* Whether a route's match takes in that path. */
bool route_covers(const struct route_config *route, struct text path);

/* Whether a route's top_k and sum fit a method that it covers, if it covers any. */
MUST_USE struct status route_check_fields(const struct route_config *route,
                                          const struct schema *schema);

/* Every key, with its default and meaning. */
void config_print_keys(FILE *out);
