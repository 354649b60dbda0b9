/* Checks a route's `match` for forms that no real request path has. */
#include "gateway/config/sections/sections.h"
#include "gateway/config/spelling.h"
#include "rpc/call/path.h"

#include <ctype.h>

#define WOULD_MISS "match \"%.120s\" would miss the calls that its auth should protect: "

static unsigned line_of(const struct route_config *route) {
    return config_line(&route->item, &route->match);
}

static bool ends_with(struct text text, char last) {
    return text.data && text.length && text.data[text.length - 1] == last;
}

/* Checks for any protocol. Each find_ function returns the fix, or NULL if there is no problem. */

static const char *find_segment_problem(struct text segment, bool is_last) {
    bool has_only_dots = segment.length && strspn(segment.data, ".") >= segment.length;
    if (!segment.length && !is_last)
        return "write one slash where it has two";
    /* A last segment of one dot makes a prefix, for names such as .git. */
    if (has_only_dots && !(is_last && segment.length == 1))
        return "a path has no dot segments; end it in / to cover all that is below it";
    if (ends_with(segment, ',') || ends_with(segment, ';'))
        return "a route has one match; write a route for each path";
    if (text_starts_with(segment, TEXT(":")) || text_starts_with(segment, TEXT("$(")) ||
        (is_last && ends_with(segment, '$')))
        return "there are no patterns; end it at the slash before the part that varies";
    return NULL;
}

static const char *find_path_problem(const char *match) {
    for (const char *c = match; *c; c++)
        if ((unsigned char)*c > '~' || (unsigned char)*c < ' ')
            return "write characters outside printable ASCII with escapes, as clients do: %C3%A9";
    if (strpbrk(match, "{}<>[]^|") || strstr(match, ".+"))
        return "there are no patterns; end it at the slash before the part that varies";
    if (strpbrk(match, "#\\\"`"))
        return "a path has no #, backslash or quotes; remove that";
    const char *problem = NULL;
    for (struct text rest = text_of(match + 1); rest.data && !problem;) {
        struct text segment = text_split(&rest, '/');
        problem = find_segment_problem(segment, !rest.data);
    }
    return problem;
}

/* Checks for gRPC. */

static struct text last_name(struct text dotted) {
    struct text name = {0};
    while (dotted.data)
        name = text_split(&dotted, '.');
    return name;
}

/* Whether `name` is in protobuf's style for types. Billing is; v1, html and PDF are not. */
static bool is_type_name(struct text name) {
    bool has_lower_case = false;
    for (size_t i = 1; i < name.length; i++)
        has_lower_case |= islower((unsigned char)name.data[i]) != 0;
    return has_lower_case && isupper((unsigned char)name.data[0]);
}

/* Whether `name` has a package and a type name, as shop.Billing does. */
static bool is_full_service_name(struct text name) {
    return last_name(name).length < name.length && isalpha((unsigned char)name.data[0]) &&
           is_type_name(last_name(name));
}

/* Whether `name` is like v1 or v2beta1, which commonly end a package's name. */
static bool is_version(struct text name) {
    return name.length > 1 && name.data[0] == 'v' && isdigit((unsigned char)name.data[1]);
}

/* Adds a fix to `advice` if no gRPC path can equal `match` or start with it. */
static void advise_on_grpc_form(struct text match, struct string *advice) {
    struct text rest = text_after(match, 1), service = text_split(&rest, '/');
    struct text method = text_split(&rest, '/'), package = service;
    bool is_package = !method.data && ends_with(service, '.');
    package.length -= is_package;
    struct text last = last_name(package);
    struct text outer = {package.data, package.length - size_min(last.length + 1, package.length)};
    if (match.length == 1)
        return;
    if (!text_is_made_of(service, "._-") || !text_is_made_of(method, "._-") || !last.length ||
        service.data[0] == '.' || memmem(service.data, service.length, "..", 2))
        string_add(advice, TEXT("write /package., /package.Service/ or /package.Service/Method"));
    else if (method.data && !method.length && is_version(last))
        string_printf(advice, "for a whole package, write \"/%.*s.\"", TEXT_ARGS(service));
    else if (is_package && outer.length && islower((unsigned char)outer.data[0]) &&
             isupper((unsigned char)last.data[0]))
        string_printf(advice,
                      "a final dot ends a package; for the whole service, write \"/%.*s/\" (if it "
                      "is a package, give the upstream its descriptors)",
                      TEXT_ARGS(package));
    else if (!method.length && !is_package && is_type_name(last) &&
             (method.data ? is_full_service_name(outer) : is_type_name(last_name(outer))))
        string_printf(advice, "for one method, write \"/%.*s/%.*s\"", TEXT_ARGS(outer),
                      TEXT_ARGS(last));
    else if (!method.data && !is_package && isupper((unsigned char)last.data[0]))
        string_printf(advice, "it is exact; for the whole service, write \"/%.*s/\"",
                      TEXT_ARGS(service));
    else if (!method.data && !is_package)
        string_printf(advice,
                      "it is exact; write \"/%.*s.\" for a package or \"/%.*s/\" for a service, or "
                      "give the upstream an HTTP protocol",
                      TEXT_ARGS(service), TEXT_ARGS(service));
    else if (rest.data && !rest.length && is_type_name(last) && !ends_with(method, '.'))
        string_printf(advice, "nothing follows a method's name; write \"/%.*s/%.*s\"",
                      TEXT_ARGS(service), TEXT_ARGS(method));
    else if (rest.data || (method.length && !path_has_method_form(match)))
        string_add(advice, TEXT("write /package.Service/ or /package.Service/Method, or give the "
                                "upstream an HTTP protocol"));
}

/* An `http2` upstream can carry gRPC too, so a match that looks like gRPC is checked as gRPC. */
static bool is_in_grpc_style(struct text match) {
    struct text rest = text_after(match, 1), service = text_split(&rest, '/');
    service.length -= ends_with(service, '.');
    struct text method = text_split(&rest, '/');
    return is_full_service_name(service) && (!method.length || is_type_name(method));
}

/* Checks against the upstream's descriptors. */

static bool covers_a_method(const struct route_config *route, const struct schema *schema) {
    for (size_t i = 0; i < schema->service_count; i++)
        for (size_t j = 0; j < schema->services[i]->method_count; j++)
            if (route_covers(route, schema->services[i]->methods[j].path))
                return true;
    return false;
}

/* Cuts `path` to the same level as `match`: a package, a service or a method. */
static struct text same_kind_of_match(struct text match, struct text path,
                                      const struct proto_service *service) {
    if (ends_with(match, '/'))
        path.length = service->full_name.length + 2;
    else if (ends_with(match, '.'))
        path.length = service->full_name.length + 1 - last_name(service->full_name).length;
    return path;
}

/* Guesses what a match that covers no method was meant to be. Returns absent text if it cannot. */
static struct text find_intended_match(const char *match, const struct schema *schema) {
    enum { MAX_TYPOS = 2 };
    struct text rest = text_of(match + 1), name = text_split(&rest, '/'), intended = {0};
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < schema->service_count; i++) {
        const struct proto_service *service = schema->services[i];
        bool is_named = text_equals(name, service->full_name) ||
                        text_equals(name, last_name(service->full_name));
        for (size_t j = 0; j < service->method_count; j++) {
            struct text choice =
                same_kind_of_match(text_of(match), service->methods[j].path, service);
            size_t edits = spelling_distance(text_of(match), choice);
            if ((is_named || edits <= MAX_TYPOS) && (!intended.data || edits < least)) {
                intended = choice;
                least = edits;
            }
        }
    }
    return intended;
}

static void report_unknown_method(struct loader *loader, const struct route_config *route,
                                  const struct schema *schema) {
    /* A server may serve health and reflection even if its descriptors omit them. */
    if (text_starts_with(text_of(route->match), TEXT("/grpc.")))
        return;
    struct text intended = find_intended_match(route->match, schema);
    if (intended.data)
        loader_error(loader, line_of(route),
                     WOULD_MISS "upstream %s has no such method; did you mean \"%.*s\"?",
                     route->match, route->upstream_name, TEXT_ARGS(intended));
    else if (route->upstream == LOCAL_UPSTREAM)
        loader_error(loader, line_of(route),
                     WOULD_MISS "the services of upstream local are in the package fangate.v1",
                     route->match);
    else /* Descriptors may cover only the services that are called as JSON. */
        loader_warn(loader, line_of(route),
                    "match \"%.120s\" covers no method in the descriptors of upstream %s; check "
                    "that its auth guards what you meant",
                    route->match, route->upstream_name);
}

static void check_auth_match(struct loader *loader, const struct route_config *route,
                             enum protocol protocol, const struct schema *schema) {
    struct text match = text_of(route->match);
    const char *problem = find_path_problem(route->match);
    struct string advice = {0};
    if (problem)
        string_add(&advice, text_of(problem));
    else if (schema && covers_a_method(route, schema))
        return;
    else if (protocol == PROTOCOL_GRPC || (protocol == PROTOCOL_HTTP2 && is_in_grpc_style(match)))
        advise_on_grpc_form(match, &advice);
    if (advice.length || advice.is_broken)
        loader_error(loader, line_of(route), WOULD_MISS "%s", route->match,
                     string_text(&advice).data);
    else if (schema)
        report_unknown_method(loader, route, schema);
    string_fini(&advice);
}

static void warn_of_bare_service(struct loader *loader, const struct route_config *route) {
    struct text name = last_name(text_of(route->match + 1));
    if (!strchr(route->match + 1, '/') && name.length && isupper((unsigned char)name.data[0]))
        loader_warn(loader, line_of(route),
                    "match \"%s\" is exact, so no gRPC call has it; for the whole service, write "
                    "\"%s/\"",
                    route->match, route->match);
}

void check_route_match(struct loader *loader, const struct route_config *route) {
    const struct config *config = loader->config;
    const struct upstream_config *upstream =
        route->upstream == LOCAL_UPSTREAM ? NULL : &config->upstreams.at[route->upstream];
    enum protocol protocol = upstream ? upstream->connections.protocol
                             : inference_is_http_path(text_of(route->match)) ? PROTOCOL_HTTP1
                                                                             : PROTOCOL_GRPC;
    const struct schema *schema = protocol != PROTOCOL_GRPC ? NULL
                                  : upstream                ? upstream->schema
                                                            : config->builtin;
    if (route_has_auth(route))
        check_auth_match(loader, route, protocol, schema);
    else if (protocol == PROTOCOL_GRPC)
        warn_of_bare_service(loader, route);
}
