/* Keys, a route's `fields`, and the settings for sharing model servers. */
#include "gateway/config/sections/sections.h"
#include "rpc/fields/field_set.h"
#include "rpc/grpc/inference.h"

#define READABLE_FIELDS "a singular string, bytes, integer, bool or enum"

static void check_path(struct loader *loader, unsigned line, const char *path) {
    const char *problem = field_path_problem(path);
    if (problem)
        loader_error(loader, line, "a field cannot be \"%.120s\"; %s", path, problem);
}

static void check_key(struct loader *loader, void *item) {
    struct key_config *key = item;
    bool has_client = config_line(item, &key->client) != 0;
    if ((key->header != NULL) + (key->field != NULL) + (key->claim != NULL) + has_client != 1)
        loader_error(
            loader, key->item.line,
            "%s needs exactly one of header, field, claim and client, as in `{field: user.id}`",
            key->item.name);
    else if (has_client)
        key->kind = key->client == CLIENT_NAME ? KEY_CLIENT_NAME : KEY_CLIENT_ADDRESS;
    else
        key->kind = key->field ? KEY_FIELD : key->claim ? KEY_CLAIM : KEY_HEADER;
    if (key->field)
        check_path(loader, config_line(item, &key->field), key->field);
}

static const struct option key_options[] = {
    {"header", offsetof(struct key_config, header), &header_name_type,
     .help = "Go by the value of this header."},
    {"field", offsetof(struct key_config, field), &text_type,
     .help = "Go by this field of the first request message, such as `user.id`."},
    {"claim", offsetof(struct key_config, claim), &text_type,
     .help = "Go by this claim of the JWT that `auth` has verified, such as `sub`."},
    {"client", offsetof(struct key_config, client), &keyword_type, KEYWORDS("address", "name"),
     .help = "Go by the client's IP address (its /64 in IPv6), or by the first name in its "
             "verified certificate."},
};
const struct section request_key_section = {"a key", "{field: user.id}",
                                            OPTIONS(struct key_config, key_options),
                                            .has_shorthand = true, .check = check_key};

static void check_field(struct loader *loader, void *item) {
    const struct field_config *field = item;
    check_path(loader, field->item.line, field->item.name);
    if (strlen(field->value) > FIELD_VALUE_LENGTH)
        loader_error(loader, field->item.line, "the value of %.120s has over %d bytes; shorten it",
                     field->item.name, FIELD_VALUE_LENGTH);
}

static const struct option field_options[] = {
    {"value", offsetof(struct field_config, value), &text_type, .is_required = true,
     .help = "The string, number, boolean or enum name that the field must have."},
};
const struct section route_field_section = {"a field", "model: llama-3",
                                            OPTIONS(struct field_config, field_options),
                                            .has_shorthand = true, .check = check_field};

/* Checks against the upstream's descriptors. */

/* What a path and its value come to, in the method that they suit best. */
enum fit { FIT_NO_METHOD, FIT_NO_FIELD, FIT_WRONG_VALUE, FIT_GOOD };

/* Either of `route` and `value` may be NULL, to accept any. */
static enum fit find_fit(const struct schema *schema, const struct route_config *route,
                         const char *path, const char *value) {
    enum fit best = FIT_NO_METHOD;
    for (size_t i = 0; schema && i < schema->service_count && best != FIT_GOOD; i++) {
        for (size_t j = 0; j < schema->services[i]->method_count; j++) {
            const struct proto_method *method = &schema->services[i]->methods[j];
            if (method->problem || (route && !route_covers(route, method->path)))
                continue;
            const struct proto_field *field = field_path_resolve(path, method->input);
            enum fit fit = !field                                             ? FIT_NO_FIELD
                           : value && !field_can_equal(field, text_of(value)) ? FIT_WRONG_VALUE
                                                                              : FIT_GOOD;
            best = fit > best ? fit : best;
        }
    }
    return best;
}

static void check_fit(struct loader *loader, unsigned line, const struct schema *schema,
                      const struct route_config *route, const char *path, const char *value) {
    enum fit fit = find_fit(schema, route, path, value);
    if (fit == FIT_NO_FIELD)
        loader_error(loader, line,
                     "no request that this applies to has a field \"%s\" that is " READABLE_FIELDS
                     "; check it against the descriptors",
                     path);
    else if (fit == FIT_WRONG_VALUE && value)
        loader_error(loader, line,
                     "the field \"%s\" cannot be \"%s\"; write a value of the type that the "
                     "descriptors give it",
                     path, value);
}

/* Descriptors of an HTTP upstream need not cover its JSON. */
static const struct schema *schema_of(const struct config *config,
                                      const struct upstream_config *upstream) {
    if (!upstream)
        return config->builtin;
    return upstream->connections.protocol == PROTOCOL_GRPC ? upstream->schema : NULL;
}

/* Checks that a setting can have an effect. */

static bool verifies_clients(const struct config *config) {
    for (size_t i = 0; i < config->listeners.count; i++)
        for (size_t j = 0; j < config->listeners.at[i].identities.count; j++)
            if (config->listeners.at[i].identities.at[j].files.ca)
                return true;
    return false;
}

static void check_key_use(struct loader *loader, const struct key_config *key,
                          const struct schema *schema, const struct route_config *route) {
    if (key->kind == KEY_FIELD)
        check_fit(loader, key->item.line, schema, route, key->field, NULL);
    if (key->kind == KEY_CLAIM &&
        (route ? !route_has_jwt(route) : !loader->config->providers.count))
        loader_error(loader, key->item.line,
                     "%s goes by a claim, and no token is verified; add `auth.jwt` to the route",
                     key->item.name);
    if (key->kind == KEY_CLIENT_NAME && !verifies_clients(loader->config))
        loader_error(loader, key->item.line,
                     "%s goes by the client's certificate, and no listener asks for one; add "
                     "`client_ca` to a listener's tls",
                     key->item.name);
}

static bool has_slots(const struct upstream_config *upstream) {
    for (size_t i = 0; i < upstream->endpoints.count; i++)
        if (upstream->endpoints.at[i].device_name)
            return true;
    return upstream->own_devices.slots != 0;
}

static void require_slots(struct loader *loader, unsigned line, const char *setting,
                          const struct upstream_config *upstream) {
    if (line && !has_slots(upstream))
        loader_error(loader, line,
                     "%s has no effect, because no call waits for upstream \"%s\"; give it "
                     "`slots`, or give its endpoints a `device`",
                     setting, upstream->item.name);
}

static void refuse_on_local(struct loader *loader, unsigned line, const char *setting) {
    if (line)
        loader_error(loader, line,
                     "%s applies to an upstream's endpoints, and \"local\" has none; remove it",
                     setting);
}

static void check_route_keys(struct loader *loader, const struct route_config *route) {
    const struct config *config = loader->config;
    const struct upstream_config *upstream =
        route->upstream == LOCAL_UPSTREAM ? NULL : &config->upstreams.at[route->upstream];
    const struct schema *schema = schema_of(config, upstream);
    for (size_t i = 0; i < route->fields.count; i++) {
        const struct field_config *field = &route->fields.at[i];
        check_fit(loader, field->item.line, schema, route, field->item.name, field->value);
    }
    check_key_use(loader, &route->share_by, schema, route);
    check_key_use(loader, &route->rate_limit.by, schema, route);
    if (upstream) {
        require_slots(loader, route->share_by.item.line, "share_by", upstream);
        return;
    }
    const struct reply_timeouts *timeouts = &route->reply_timeouts;
    if (route->fields.count && inference_is_http_path(text_of(route->match)))
        loader_error(
            loader, route->fields.at[0].item.line,
            "`fields` cannot choose among the models' HTTP paths, whose bodies do not name "
            "the model; write a match such as /v2/models/NAME/");
    refuse_on_local(loader, config_line(&route->item, &timeouts->first_reply_ns),
                    "first_reply_timeout");
    refuse_on_local(loader, config_line(&route->item, &timeouts->stream_idle_ns),
                    "stream_idle_timeout");
}

void check_keys(struct loader *loader) {
    const struct config *config = loader->config;
    for (size_t i = 0; i < config->upstreams.count && !loader_is_stopped(loader); i++) {
        const struct upstream_config *upstream = &config->upstreams.at[i];
        const struct balance_config *balance = &upstream->balance;
        check_key_use(loader, &balance->hash, schema_of(config, upstream), NULL);
        require_slots(loader, config_line(&balance->item, &balance->spill_ns), "spill", upstream);
    }
    for (size_t i = 0; i < config->routes.count && !loader_is_stopped(loader); i++)
        for (size_t j = 0; j < route_variant_count(&config->routes.at[i]); j++)
            check_route_keys(loader, route_variant(&config->routes.at[i], j));
}
