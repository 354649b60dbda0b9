/* A route's `json` and `rest`. */
#include "gateway/config/rest.h"
#include "gateway/config/sections/sections.h"

static const struct option json_options[] = {
    {"defaults", offsetof(struct json_config, style.prints_defaults), &boolean_type, "false",
     .help = "Write zeros, empty strings and empty lists too. Unset messages, `optional` fields "
             "and oneofs are still left out."},
    {"proto_names", offsetof(struct json_config, style.uses_proto_names), &boolean_type, "false",
     .help = "Write names as the .proto file does (`user_id`), not in lowerCamelCase (`userId`)."},
    {"ignore_unknown", offsetof(struct json_config, style.ignores_unknown), &boolean_type, "false",
     .help = "Skip a request's unknown fields, enum names and query parameters, rather than refuse "
             "it."},
};
const struct section json_section = {"json", "json: {defaults: true}",
                                     OPTIONS(struct json_config, json_options)};

void check_json_upstream(struct loader *loader, const struct route_config *route,
                         const struct upstream_config *upstream) {
    if (!upstream || upstream->connections.protocol == PROTOCOL_GRPC)
        return;
    if (route->serves_rest)
        loader_error(loader, config_line(&route->item, &route->serves_rest),
                     "rest needs a gRPC upstream, and %s speaks HTTP; remove it",
                     route->upstream_name);
    if (config_is_set(&route->json.item))
        loader_error(loader, route->json.item.line,
                     "json needs a gRPC upstream, and %s speaks HTTP; remove it",
                     route->upstream_name);
}

static bool covers_a_rule(const struct route_config *route, const struct schema *schema) {
    for (size_t i = 0; i < schema->service_count; i++)
        for (size_t j = 0; j < schema->services[i]->method_count; j++)
            if (route_covers(route, schema->services[i]->methods[j].path) &&
                rest_method_has_rules(&schema->services[i]->methods[j]))
                return true;
    return false;
}

static void warn_if_no_effect(struct loader *loader, const struct route_config *route) {
    const struct schema *schema = config_schema_of(loader->config, route->upstream);
    unsigned line = config_line(&route->item, &route->serves_rest);
    if (schema && covers_a_rule(route, schema))
        return;
    if (route->match[1] && !strpbrk(route->match, ".ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
        loader_warn(loader, line,
                    "rest serves the methods that match covers, and \"%.120s\" looks like a REST "
                    "path; write /package. or /package.Service/",
                    route->match);
    else if (schema)
        loader_warn(loader, line,
                    "rest has no effect: no method that \"%.120s\" covers in upstream %s has a "
                    "google.api.http option",
                    route->match, route->upstream_name);
}

/* These are warnings, because the descriptors are often another project's, and have other uses. */
void check_rest_bindings(struct loader *loader) {
    const struct config *config = loader->config;
    for (size_t i = 0; i < config->routes.count; i++)
        if (config->routes.at[i].serves_rest)
            warn_if_no_effect(loader, &config->routes.at[i]);
    struct rest_table *table = config_has_rest(config) ? config_rest_table(config, NULL) : NULL;
    for (const struct rest_problem *at = table ? table->problems : NULL; at; at = at->next)
        loader_warn(loader, at->line, "%s", at->message);
    rest_table_release(table);
}
