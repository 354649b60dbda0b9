/* The `headers` that a route matches, and the `headers` and `authority` that an upstream sets. */
#include "gateway/config/sections/sections.h"
#include "rpc/call/metadata.h"

void check_header_name(struct loader *loader, void *item) {
    struct config_item *header = item;
    struct value name = {.key = "a header's name", .text = header->name, .line = header->line};
    header_name_type.parse(loader, name, &header->name);
}

static const struct option header_options[] = {
    {"value", offsetof(struct header_config, value), &text_type, .is_required = true,
     .help = "The value that the header must have, compared exactly."},
};
const struct section header_section = {"a header", "x-tier: interactive",
                                       OPTIONS(struct header_config, header_options),
                                       .has_shorthand = true, .check = check_header_name};

/* Headers that the gateway sets. A header's value may be a secret, so no message quotes it. */

/* These headers frame or encode a request, or the gateway computes them for each call. */
static const char reserved_names[] =
    "connection,keep-alive,proxy-connection,transfer-encoding,upgrade,te,trailer,expect,"
    "content-length,content-type,content-encoding,grpc-encoding,grpc-accept-encoding,grpc-timeout,"
    "fangate-hops";

static const char *find_value_problem(const char *name, struct text value) {
    for (size_t i = 0; i < value.length; i++) {
        uint8_t byte = (uint8_t)value.data[i];
        if (byte == '\n' || byte == '\r')
            return "has a line break in it; remove that";
        if (byte < ' ' || byte > '~')
            return "has a character that is not printable ASCII; remove or encode it";
    }
    if (text_trim(value).length != value.length)
        return "starts or ends with a space; remove that";
    if (grpc_is_binary_name(text_of(name)) && !grpc_is_binary_value(value))
        return "must be base64, since its name ends in -bin";
    return NULL;
}

void check_header_value(struct loader *loader, const struct header_config *header) {
    const char *problem = find_value_problem(header->item.name, text_of(header->value));
    if (problem)
        loader_error(loader, header->item.line, "the value of header \"%s\" %s", header->item.name,
                     problem);
}

bool check_metadata_name(struct loader *loader, const struct header_config *header) {
    bool is_valid = *header->item.name == ':' || text_is_made_of(text_of(header->item.name), "-_.");
    if (!is_valid)
        loader_error(loader, header->item.line,
                     "\"%s\" is no name for gRPC metadata; use only letters, digits, - _ and .",
                     header->item.name);
    return is_valid;
}

static bool is_spelling_in(const char *names, const char *name) {
    for (struct text rest = text_of(names); rest.data;)
        if (header_name_is_spelling_of(text_split(&rest, ','), text_of(name)))
            return true;
    return false;
}

/* A route's edits come before its codec, and also apply to replies, so they must spare these too.
 */
static const char codec_names[] =
    "host,origin,grpc-status,grpc-message,grpc-status-details-bin,connect-protocol-version,"
    "connect-content-encoding,connect-timeout-ms,inference-header-content-length";

void check_editable_header(struct loader *loader, unsigned line, const char *setting,
                           const char *name) {
    if (*name == ':' || is_spelling_in(reserved_names, name) || is_spelling_in(codec_names, name))
        loader_error(loader, line,
                     "%s cannot change \"%s\", which routes or frames the call; remove it", setting,
                     name);
    else if (is_spelling_in("x-forwarded-for", name))
        loader_error(loader, line,
                     "%s cannot change \"%s\", which holds the client's address for logs and "
                     "limits; remove it",
                     setting, name);
}

/* Upstreams. */

static void check_upstream_header(struct loader *loader, void *item) {
    struct header_config *header = item;
    unsigned line = header->item.line;
    check_header_name(loader, item);
    const char *name = header->item.name;
    if (text_has_token(TEXT("host,:authority"), text_of(name)))
        loader_error(loader, line, "headers cannot set \"%s\"; write `authority: HOST` beside it",
                     name);
    else if (*name == ':' || text_has_token(text_of(reserved_names), text_of(name)))
        loader_error(loader, line,
                     "headers cannot set \"%s\", which varies with each call; remove it", name);
    else
        check_header_value(loader, header);
}

static const struct option upstream_header_options[] = {
    {"value", offsetof(struct header_config, value), &text_type, .is_required = true,
     .help = "The header's value. It is never logged or shown."},
};
const struct section upstream_header_section = {
    "an upstream's header", "x-api-key: \"${KEY}\"",
    OPTIONS(struct header_config, upstream_header_options), .has_shorthand = true,
    .check = check_upstream_header};

static void check_authority(struct loader *loader, const struct upstream_config *upstream) {
    const char *authority = upstream->authority;
    char with_port[300];
    struct location location;
    snprintf(with_port, sizeof with_port, "%s:1", authority);
    if (strncmp(authority, "unix:", 5) == 0 ||
        (location_parse(authority, &location) && location_parse(with_port, &location)))
        loader_error(loader, config_line(&upstream->item, &upstream->authority),
                     "authority cannot be \"%.*s\"; write a host, with or without a port, as in "
                     "search.internal",
                     TEXT_ARGS(text_clip(text_of(authority), 120)));
}

static void add_header(struct loader *loader, const struct upstream_config *upstream,
                       const struct header_config *header, struct headers *out) {
    const char *name = header->item.name;
    bool is_valid =
        upstream->connections.protocol != PROTOCOL_GRPC || check_metadata_name(loader, header);
    if (is_valid && headers_find(out, text_of(name)).data)
        loader_error(loader, header->item.line,
                     "\"%s\" is already in headers, whose names ignore case; remove one of them",
                     name);
    headers_add(out, text_of(name), text_of(header->value));
}

void link_upstream_headers(struct loader *loader, struct upstream_config *upstream) {
    if (!upstream->authority && !upstream->headers.count)
        return;
    struct request_edits *edits = upstream->connections.edits = request_edits_new();
    size_t limit = loader->config->limits.header_size;
    if (edits && upstream->authority) {
        check_authority(loader, upstream);
        headers_add(&edits->fields, TEXT(":authority"), text_of(upstream->authority));
    }
    for (size_t i = 0;
         edits && i < upstream->headers.count && headers_size(&edits->fields) <= limit; i++)
        add_header(loader, upstream, &upstream->headers.at[i], &edits->fields);
    if (!edits || edits->fields.is_broken)
        loader_error(loader, upstream->item.line, "headers cannot be stored: out of memory");
    else if (headers_size(&edits->fields) > limit)
        loader_error(loader, config_line(&upstream->item, &upstream->headers),
                     "headers has over %zu bytes; shorten it, or raise limits.header_size", limit);
}
