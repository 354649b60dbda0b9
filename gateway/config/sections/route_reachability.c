/* Checks that each route can match the requests that it was written for. A request that misses a
 * route with `auth` may take a route without, so for such a route a problem is an error. For other
 * routes it is a warning. */
#include "gateway/config/sections/sections.h"
#include "rpc/call/authority.h"
#include "rpc/transport/http1/fields.h"
#include "rpc/transport/proxy_headers.h"

#include <arpa/inet.h>

/* Headers. Each why_ function returns the problem and its fix, or NULL if there is none. */

static bool is_one_of(struct text word, const char *words) {
    for (struct text rest = text_of(words); rest.data;)
        if (text_equals(text_split(&rest, ' '), word))
            return true;
    return false;
}

/* Whether `value` is an address in the form that the gateway writes in x-forwarded-for. */
static bool is_client_address(const char *value) {
    struct in6_addr address;
    char canonical[INET6_ADDRSTRLEN];
    if (inet_pton(AF_INET6, value, &address) == 1)
        return !IN6_IS_ADDR_V4MAPPED(&address) &&
               strcmp(inet_ntop(AF_INET6, &address, canonical, sizeof canonical), value) == 0;
    return inet_pton(AF_INET, value, &address) == 1 || strcmp(value, "unix:") == 0;
}

static const char *why_header_never_matches(const struct header_config *header) {
    struct text name = text_of(header->item.name), value = text_of(header->value);
    if (is_one_of(name, ":scheme x-forwarded-proto"))
        return is_one_of(value, "http https") ? NULL : "write http or https";
    if (is_one_of(name, "x-forwarded-for"))
        return is_client_address(header->value)
                   ? NULL
                   : "it holds only the client's address; write one address, such as 10.0.0.7";
    if (is_one_of(name, "fangate-hops"))
        return is_one_of(value, "1 2 3 4 5 6 7 8") ? NULL : "write a number from 1 to 8";
    if (is_one_of(name, "te"))
        return is_one_of(value, "trailers") ? NULL : "its only value is \"trailers\"";
    if (is_one_of(name, ":method"))
        return header->value[strspn(header->value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_")]
                   ? "write one method in capitals, such as POST"
                   : NULL;
    if (is_one_of(name, "host"))
        return "give the route a `host` instead";
    if (name.data[0] == ':' && !is_one_of(name, ":authority :path"))
        return "a request has no such pseudo-header; remove the colon";
    if (proxy_headers_include(name) || http1_is_hop_by_hop(name, (struct text){0}) ||
        is_one_of(name, "grpc-timeout expect"))
        return "the gateway removes that header before it chooses a route; use another";
    if (text_trim(value).length != value.length ||
        !http1_is_legal_field(&(struct header){TEXT("name"), value}))
        return "remove the spaces around its value, and any control character";
    return NULL;
}

static const char *why_header_evades_auth(const struct header_config *header) {
    struct text name = text_of(header->item.name);
    if (is_one_of(name, ":authority"))
        return "a host has many spellings; give the route a `host` instead";
    if (is_one_of(name, ":path"))
        return "a path has many spellings; use `match` instead";
    bool may_have_star =
        text_starts_with(name, TEXT("accept")) || text_starts_with(name, TEXT("if-"));
    if (!*header->value || *header->value == '^' || (strchr(header->value, '*') && !may_have_star))
        return "a value is compared whole, with no wildcards; write a route for each value";
    return NULL;
}

static const struct header_config *find_header(const struct route_config *route, const char *name) {
    for (size_t i = 0; i < route->headers.count; i++)
        if (strcmp(route->headers.at[i].item.name, name) == 0)
            return &route->headers.at[i];
    return NULL;
}

static void check_headers(struct loader *loader, const struct route_config *route) {
    for (size_t i = 0; i < route->headers.count; i++) {
        const struct header_config *header = &route->headers.at[i];
        const char *problem = why_header_never_matches(header);
        if (!problem && route_has_auth(route))
            problem = find_header(route, header->item.name) != header
                          ? "the route names that header twice; write a route for each value"
                          : why_header_evades_auth(header);
        if (problem)
            (route_has_auth(route) ? loader_error : loader_warn)(
                loader, header->item.line, "the header \"%.80s\" cannot match as written: %s",
                header->item.name, problem);
    }
}

/* Fields. */

static const struct field_config *find_field(const struct route_config *route, const char *path) {
    for (size_t i = 0; i < route->fields.count; i++)
        if (strcmp(route->fields.at[i].item.name, path) == 0)
            return &route->fields.at[i];
    return NULL;
}

static const char *why_field_evades_auth(const struct route_config *route,
                                         const struct field_config *field) {
    if (*field->value == '^' || strpbrk(field->value, "*|"))
        return "a value is compared whole, with no wildcards; write a route for each value";
    if (text_trim(text_of(field->value)).length != strlen(field->value))
        return "remove the spaces around its value";
    size_t length = strlen(field->item.name);
    for (size_t i = 0; i < route->fields.count; i++) {
        const char *other = route->fields.at[i].item.name;
        if (strncmp(other, field->item.name, length) == 0 && other[length] == '.')
            return "the route also names a field inside it; remove one of them";
    }
    return NULL;
}

static void check_fields(struct loader *loader, const struct route_config *route) {
    bool is_built_in = text_starts_with(text_of(route->match), TEXT("/grpc.health.")) ||
                       text_starts_with(text_of(route->match), TEXT("/grpc.reflection."));
    for (size_t i = 0; i < route->fields.count && !loader_is_stopped(loader); i++) {
        const struct field_config *field = &route->fields.at[i];
        const char *problem = is_built_in ? "health and reflection calls match no fields; remove it"
                              : route_has_auth(route) ? why_field_evades_auth(route, field)
                                                      : NULL;
        if (problem)
            (route_has_auth(route) ? loader_error : loader_warn)(
                loader, field->item.line, "the field \"%s\" cannot match as written: %s",
                field->item.name, problem);
    }
}

/* Precedence. */

/* Whether every request that matches `narrow` also matches `wide`. NULL means any host. */
static bool host_includes(const struct authority *wide, const struct authority *narrow) {
    return !wide || (narrow && authority_covers(wide, narrow) &&
                     (wide->port == AUTHORITY_NO_PORT || wide->port == narrow->port));
}

/* Which of a later route's requests an earlier route takes, if they have the same `match` and the
 * same number of conditions: none, those to which the caller adds fields or headers, or all. */
enum overlap { OVERLAP_NONE, OVERLAP_BY_ADDING_FIELDS, OVERLAP_BY_ADDING_HEADERS, OVERLAP_WHOLE };

static enum overlap compare_conditions(const struct route_config *earlier,
                                       const struct route_config *later) {
    enum overlap overlap = OVERLAP_WHOLE;
    for (size_t i = 0; i < earlier->headers.count; i++) {
        const struct header_config *own = &earlier->headers.at[i];
        const struct header_config *other = find_header(later, own->item.name);
        if (!other)
            overlap = OVERLAP_BY_ADDING_HEADERS;
        else if (strcmp(own->value, other->value) != 0)
            return OVERLAP_NONE;
    }
    for (size_t i = 0; i < earlier->fields.count; i++) {
        const struct field_config *own = &earlier->fields.at[i];
        const struct field_config *other = find_field(later, own->item.name);
        if (!other)
            overlap = OVERLAP_BY_ADDING_FIELDS;
        else if (strcmp(own->value, other->value) != 0)
            return OVERLAP_NONE;
    }
    return overlap;
}

static bool are_rivals(const struct route_config *a, const struct route_config *b) {
    return route_condition_count(a) == route_condition_count(b) && strcmp(a->match, b->match) == 0;
}

/* A route moves ahead of each earlier rival whose wildcard covers its host. */
static void rank_route(struct route_config *routes, size_t index,
                       const struct authority *const *hosts) {
    const struct authority *host = hosts[index];
    size_t first = host ? 0 : index;
    while (first < index &&
           !(hosts[first] && hosts[first]->is_wildcard && authority_covers(hosts[first], host) &&
             are_rivals(&routes[first], &routes[index])))
        first++;
    routes[index].position = first;
    routes[index].host_specificity = host && host->is_wildcard ? host->name.length : SIZE_MAX;
}

static void check_precedence(struct loader *loader, size_t index,
                             const struct authority *const *hosts) {
    const struct route_config *routes = loader->config->routes.at, *route = &routes[index];
    for (size_t i = 0; i < loader->config->routes.count; i++) {
        if (route_compare_precedence(&routes[i], route) >= 0 ||
            !host_includes(hosts[i], hosts[index]) || !are_rivals(&routes[i], route))
            continue;
        enum overlap overlap = compare_conditions(&routes[i], route);
        if (overlap == OVERLAP_WHOLE)
            loader_error(loader, route->item.line,
                         "this route's auth is never checked, because the route on line %u takes "
                         "all its calls; remove one of them",
                         routes[i].item.line);
        else if (overlap != OVERLAP_NONE && !route_has_auth(&routes[i]))
            loader_error(loader, route->item.line,
                         "a caller can avoid this route's auth by adding the %s of the open "
                         "route on line %u; put this route before that one",
                         overlap == OVERLAP_BY_ADDING_FIELDS ? "fields" : "headers",
                         routes[i].item.line);
        else
            continue;
        return;
    }
}

/* Returns NULL if the route has no host. An invalid host equals no valid host. */
static const struct authority *read_host(struct loader *loader, const struct route_config *route) {
    if (!route->host)
        return NULL;
    struct authority *host = loader_allocate(loader, 1, sizeof *host);
    const char *problem = authority_parse_pattern(text_of(route->host), host);
    if (problem) {
        *host = (struct authority){.name = text_of(route->host)};
        unsigned line = config_line(&route->item, &route->host);
        (route_has_auth(route) ? loader_error : loader_warn)(
            loader, line, "host \"%.120s\" cannot match; %s", route->host, problem);
    }
    return host;
}

void check_routes_can_match(struct loader *loader) {
    const struct config *config = loader->config;
    const struct authority **hosts = loader_allocate(loader, config->routes.count, sizeof(void *));
    for (size_t i = 0; i < config->routes.count && !loader_is_stopped(loader); i++) {
        const struct route_config *route = &config->routes.at[i];
        check_route_match(loader, route);
        check_headers(loader, route);
        check_fields(loader, route);
        hosts[i] = read_host(loader, route);
        rank_route(config->routes.at, i, hosts);
    }
    for (size_t i = 0; i < config->routes.count && !loader_is_stopped(loader); i++)
        if (route_has_auth(&config->routes.at[i]))
            check_precedence(loader, i, hosts);
}
