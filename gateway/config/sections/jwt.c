/* A route's `auth.jwt` section, and the identity providers that those sections name. */
#include "gateway/config/sections/sections.h"
#include "rpc/call/metadata.h"
#include "rpc/jwt/jwks.h"

enum { MAX_IDENTITY_HEADERS = 64 };

/* Where the keys come from. */

static bool is_loopback(const struct location *location) {
    const struct address *address = &location->address;
    if (location->host.data)
        return text_equals_ignoring_case(location->host, TEXT("localhost"));
    return address->any.sa_family == AF_INET6
               ? IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr)
               : ntohl(address->ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static const char *join(struct loader *loader, struct text first, struct text second) {
    size_t size = first.length + second.length + 1;
    char *joined = loader_allocate(loader, size, 1);
    snprintf(joined, size, "%.*s%.*s", TEXT_ARGS(first), TEXT_ARGS(second));
    return joined;
}

/* Returns how to fix the URL, or NULL. */
static const char *read_url(struct loader *loader, const char *url, struct jwks_server *server) {
    bool is_https = server->upstream.tls.is_enabled = strncasecmp(url, "https://", 8) == 0;
    if (!is_https && strncasecmp(url, "http://", 7) != 0)
        return "start it with https://";
    if (!text_is_made_of(text_of(url), "-._~:/?[]@!$&'()*+,;=%"))
        return "remove any fragment, and percent-encode spaces and special characters";
    const char *start = strstr(url, "//") + 2, *target = start + strcspn(start, "/?");
    struct text authority = server->authority = (struct text){start, (size_t)(target - start)};
    server->target = text_of(join(loader, *target == '/' ? TEXT("") : TEXT("/"), text_of(target)));
    const char *colon = memrchr(start, ':', authority.length);
    bool has_port = colon && target[-1] != ']';
    struct config_address *address = &server->endpoint.address;
    address->text = join(loader, authority, text_of(has_port ? "" : is_https ? ":443" : ":80"));
    if (location_parse(address->text, &address->location) || !address->location.port ||
        memchr(start, '@', authority.length))
        return "write a host, with or without a port, as in https://id.example.com/keys";
    if (!is_https && !is_loopback(&address->location))
        return "keys fetched in clear text could be forged, so use https:// unless the host is "
               "loopback";
    return NULL;
}

static void link_server(struct loader *loader, struct jwt_config *jwt) {
    struct jwks_server *server = jwt->server = loader_allocate(loader, 1, sizeof *server);
    struct upstream_config *upstream = &server->upstream;
    *upstream = (struct upstream_config){.item.name = "jwks_url",
                                         .endpoints = {&server->endpoint, 1},
                                         .connections = {.protocol = PROTOCOL_HTTP1,
                                                         .connect_timeout_ns = 3 * SECOND,
                                                         .client.header_size = 64 * KIB}};
    unsigned line = config_line(&jwt->item, &jwt->jwks_url);
    const char *fix = read_url(loader, jwt->jwks_url, server);
    struct tls_failure failure;
    if (fix)
        loader_error(loader, line, "jwks_url cannot be \"%.200s\"; %s", jwt->jwks_url, fix);
    else if (!upstream->tls.is_enabled && jwt->jwks_ca)
        loader_error(loader, line, "jwks_ca has no effect on an http:// URL; use https://");
    else if (upstream->tls.is_enabled && !(upstream->connections.tls = tls_context_new_client(
                                               &(struct tls_files){.ca = jwt->jwks_ca}, &failure)))
        loader_error(loader, line, "%s cannot be used: %s",
                     jwt->jwks_ca ? "jwks_ca" : "the system's CAs", failure.cause);
}

static void read_keys(struct loader *loader, struct jwt_config *jwt) {
    unsigned line = config_line(&jwt->item, &jwt->jwks_file);
    struct string file = {0};
    const char *problem;
    if (loader_read_file(loader, line, "jwks_file", jwt->jwks_file, JWKS_MAX_MIB, &file) &&
        !(jwt->keys = jwks_parse(string_text(&file), &problem)))
        loader_error(loader, line, "jwks_file \"%s\" %s", jwt->jwks_file, problem);
    string_fini(&file);
}

/* Routes with the same issuer and source of keys share a provider, and the shortest refresh. */
static void link_provider(struct loader *loader, struct jwt_config *jwt) {
    struct config *config = loader->config;
    struct string name = {0};
    string_printf(&name, "%s\n%s\n%s\n%s", jwt->issuer, jwt->jwks_url ? jwt->jwks_url : "",
                  jwt->jwks_file ? jwt->jwks_file : "", jwt->jwks_ca ? jwt->jwks_ca : "");
    if (name.is_broken)
        loader_error(loader, jwt->item.line, "jwt cannot be stored: out of memory");
    struct jwt_config *first = loader_find_or_add(
        loader, &jwt_section, text_of(loader_copy(loader, string_text(&name))), jwt);
    string_fini(&name);
    if (first) {
        jwt->provider_index = first->provider_index;
        first->refresh_ns = time_min(first->refresh_ns, jwt->refresh_ns);
        return;
    }
    if (!config->providers.at)
        config->providers.at = loader_allocate(loader, config->routes.count, sizeof(void *));
    jwt->provider_index = config->providers.count++;
    config->providers.at[jwt->provider_index] = jwt;
    (jwt->jwks_url ? link_server : read_keys)(loader, jwt);
}

/* The section. */

static void link_jwt(struct loader *loader, void *item) {
    struct jwt_config *jwt = item;
    if (jwt->issuer && !jwt->jwks_url != !jwt->jwks_file)
        link_provider(loader, jwt);
}

static void release_jwt(void *item) {
    struct jwt_config *jwt = item;
    jwks_release(jwt->keys);
    if (jwt->server) {
        tls_context_release(jwt->server->upstream.connections.tls);
        host_release(jwt->server->endpoint.host);
    }
}

static void check_jwt(struct loader *loader, void *item) {
    const struct jwt_config *jwt = item;
    if (!jwt->jwks_url == !jwt->jwks_file)
        loader_error(loader, jwt->item.line, "jwt needs exactly one of jwks_url and jwks_file");
    else if (jwt->jwks_file && (jwt->jwks_ca || config_line(item, &jwt->refresh_ns)))
        loader_error(loader, jwt->item.line,
                     "jwks_ca and jwks_refresh have no effect on jwks_file, which a reload reads "
                     "again; remove them");
    for (size_t i = 0; i < jwt->forward.count && i < MAX_IDENTITY_HEADERS; i++)
        for (size_t j = 0; j < i; j++)
            if (header_name_is_spelling_of(text_of(jwt->forward.at[i].item.name),
                                           text_of(jwt->forward.at[j].item.name)))
                loader_error(loader, jwt->forward.at[i].item.line,
                             "\"%s\" is already in forward; remove one of them",
                             jwt->forward.at[i].item.name);
}

static void check_requirement(struct loader *loader, void *item) {
    const struct claim_config *claim = item;
    if (!*claim->value)
        loader_error(loader, claim->item.line, "the value that \"%s\" must have is empty; give one",
                     claim->item.name);
}

static void check_forward(struct loader *loader, void *item) {
    const struct header_config *header = item;
    check_header_name(loader, item);
    const char *name = header->item.name;
    check_editable_header(loader, header->item.line, "forward", name);
    check_metadata_name(loader, header);
    if (grpc_is_binary_name(text_of(name)) || strcmp(name, "authorization") == 0)
        loader_error(loader, header->item.line,
                     "forward cannot put a claim in \"%s\"; choose a name such as x-user", name);
    else if (!*header->value)
        loader_error(loader, header->item.line, "\"%s\" names no claim; write it as in `%s`", name,
                     header->item.section->example);
}

static const struct option audience_options[] = {
    {"name", offsetof(struct claim_config, value), &text_type, .is_required = true,
     .help = "The audience, compared exactly."},
};
static const struct section audience_section = {"an audience", "audience: api",
                                                OPTIONS(struct claim_config, audience_options),
                                                .has_shorthand = true};

static const struct option require_options[] = {
    {"value", offsetof(struct claim_config, value), &text_type, .is_required = true,
     .help = "The claim must equal this, or have it as a word or an entry."},
};
static const struct section require_section = {"a required claim", "scope: search",
                                               OPTIONS(struct claim_config, require_options),
                                               .has_shorthand = true, .check = check_requirement};

static const struct option forward_options[] = {
    {"claim", offsetof(struct header_config, value), &text_type, .is_required = true,
     .help = "The claim whose value the header gets."},
};
static const struct section forward_section = {"a forwarded claim", "x-user: sub",
                                               OPTIONS(struct header_config, forward_options),
                                               .has_shorthand = true, .check = check_forward};

static const struct option jwt_options[] = {
    {"issuer", offsetof(struct jwt_config, issuer), &text_type, .is_required = true,
     .help = "The `iss` that a token must have, compared exactly."},
    {"audience", offsetof(struct jwt_config, audiences), .is_required = true,
     .section = &audience_section, .shape = SHAPE_LIST,
     .help = "A token's `aud` must include one of these."},
    {"jwks_url", offsetof(struct jwt_config, jwks_url), &text_type,
     .help =
         "Where to fetch the issuer's keys. It must be `https://` unless the host is loopback."},
    {"jwks_file", offsetof(struct jwt_config, jwks_file), &path_type,
     .help = "A file with the issuer's keys as a JWK Set, instead of `jwks_url`."},
    {"jwks_ca", offsetof(struct jwt_config, jwks_ca), &path_type,
     .help = "The CAs to trust for `jwks_url`, in PEM, instead of the system's."},
    {"jwks_refresh", offsetof(struct jwt_config, refresh_ns), &duration_type, "5m", .min = SECOND,
     .max = WEEK,
     .help = "How often to fetch the keys, and so how long a withdrawn key may still work."},
    {"require", offsetof(struct jwt_config, require), .section = &require_section,
     .shape = SHAPE_MAP, .help = "Claims that a token must have."},
    {"forward", offsetof(struct jwt_config, forward), .section = &forward_section,
     .shape = SHAPE_MAP,
     .help = "Headers to set from claims. Every route removes a caller's own headers of these "
             "names."},
    {"forward_token", offsetof(struct jwt_config, forwards_token), &boolean_type, "false",
     .help = "Send the token on to the backend, instead of removing it."},
};
const struct section jwt_section = {
    "jwt",
    "jwt: {issuer: https://id.example.com, audience: api, jwks_file: keys.json}",
    OPTIONS(struct jwt_config, jwt_options),
    .check = check_jwt,
    .link = link_jwt,
    .release = release_jwt};

/* A backend behind grpc-gateway also takes a header from its name with this prefix. */
#define METADATA_PREFIX TEXT("grpc-metadata-")

/* A route is chosen before its filters replace a caller's headers, and edits them afterwards. */
static void check_identity_headers(struct loader *loader, const struct route_config *route) {
    for (size_t i = 0; i < route->headers.count; i++) {
        const struct config_item *header = &route->headers.at[i].item;
        if (headers_have_spelling_of(route->identity_headers, text_of(header->name)))
            loader_warn(loader, header->line,
                        "headers sees the caller's own \"%s\", not the claim that forward puts "
                        "there; match another header, and check the claim with require",
                        header->name);
    }
    const struct jwt_config *jwt = &route->auth.jwt;
    for (size_t i = 0; i < jwt->forward.count; i++) {
        const struct config_item *header = &jwt->forward.at[i].item;
        if (headers_have_spelling_of(&route->request_headers.edits.removed, text_of(header->name)))
            loader_warn(loader, header->line,
                        "request_headers drops the claim in \"%s\"; remove that edit, since a "
                        "caller's own header of that name is always removed",
                        header->name);
    }
}

void link_identity_headers(struct loader *loader) {
    struct config *config = loader->config;
    struct headers *names = NULL;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct jwt_config *jwt = &config->routes.at[i].auth.jwt;
        for (size_t j = 0; j < jwt->forward.count; j++) {
            struct text name = text_of(jwt->forward.at[j].item.name);
            if (!names) {
                names = loader_allocate(loader, 1, sizeof *names);
                names->fields =
                    loader_allocate(loader, MAX_IDENTITY_HEADERS, 2 * sizeof(struct header));
            }
            if (headers_have_spelling_of(names, name))
                continue;
            if (names->count / 2 == MAX_IDENTITY_HEADERS) {
                loader_error(loader, jwt->forward.at[j].item.line,
                             "the routes forward over %d different headers; use fewer names",
                             MAX_IDENTITY_HEADERS);
                return;
            }
            names->fields[names->count++].name = name;
            names->fields[names->count++].name = text_of(join(loader, METADATA_PREFIX, name));
        }
    }
    for (size_t i = 0; names && i < config->routes.count; i++) {
        config->routes.at[i].identity_headers = names;
        check_identity_headers(loader, &config->routes.at[i]);
    }
}
