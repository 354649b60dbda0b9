#include "gateway/config/rest.h"

static bool is_candidate(const struct route_config *route, enum route_choice choice,
                         struct text path) {
    return (choice == AMONG_ALL_ROUTES || route->serves_rest) && route_covers(route, path);
}

const struct route_config *config_route_to(const struct config *config, enum route_choice choice,
                                           size_t upstream, struct text path) {
    const struct route_config *plain = NULL, *conditional = NULL;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        const struct route_config **best = route_condition_count(route) ? &conditional : &plain;
        if (is_candidate(route, choice, path) && (best == &plain || route->upstream == upstream) &&
            (!*best || strlen(route->match) > strlen((*best)->match)))
            *best = route;
    }
    if (plain && plain->upstream == upstream)
        return plain;
    bool is_shadowed = plain && conditional && strlen(plain->match) > strlen(conditional->match);
    return is_shadowed ? NULL : conditional;
}

bool config_routes_cover(const struct config *config, struct text path) {
    for (size_t i = 0; i < config->routes.count; i++)
        if (route_covers(&config->routes.at[i], path))
            return true;
    return false;
}

bool config_has_rest(const struct config *config) {
    for (size_t i = 0; i < config->routes.count; i++)
        if (config->routes.at[i].serves_rest)
            return true;
    return false;
}

bool config_has_rest_route_to(const struct config *config, size_t upstream) {
    for (size_t i = 0; i < config->routes.count; i++)
        if (config->routes.at[i].serves_rest && config->routes.at[i].upstream == upstream)
            return true;
    return false;
}

static struct rest_owner owner_of(const struct route_config *route) {
    uint64_t hash = route->host ? text_hash(text_of(route->host)) : 0;
    for (size_t i = 0; i < route->headers.count; i++) {
        const struct header_config *header = &route->headers.at[i];
        hash += text_hash(text_of(header->item.name)) ^ 3 * text_hash(text_of(header->value));
    }
    return (struct rest_owner){route->upstream, route->item.line, route_condition_count(route),
                               hash};
}

static void add_upstream(struct rest_table *table, const struct config *config, size_t upstream,
                         struct schema *schema) {
    for (size_t i = 0; schema && i < schema->service_count; i++) {
        for (size_t j = 0; j < schema->services[i]->method_count; j++) {
            const struct proto_method *method = &schema->services[i]->methods[j];
            const struct route_config *route =
                rest_method_has_rules(method)
                    ? config_route_to(config, AMONG_REST_ROUTES, upstream, method->path)
                    : NULL;
            if (route)
                rest_table_add(table, schema, method, owner_of(route));
        }
    }
}

struct rest_table *config_rest_table(const struct config *config, struct schema *const *reflected) {
    struct rest_table *table = rest_table_new();
    if (!table)
        return NULL;
    add_upstream(table, config, LOCAL_UPSTREAM, config->builtin);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct schema *own = config->upstreams.at[i].schema;
        add_upstream(table, config, i, own || !reflected ? own : reflected[i]);
    }
    if (!table->is_broken)
        return table;
    rest_table_release(table);
    return NULL;
}
