#include "rpc/transport/http1/request_parser.h"

#include "rpc/call/metadata.h"
#include "rpc/transport/frontend.h"

static struct http1_request_parser *parser_of(llhttp_t *llhttp) {
    return CONTAINER_OF(llhttp, struct http1_request_parser, llhttp);
}

static int on_begin(llhttp_t *llhttp) {
    parser_of(llhttp)->state = HTTP1_IN_HEAD;
    return HPE_OK;
}

/* Splits "http://host/path", which clients send to a forward proxy (RFC 9112 §3.2.2). */
static void split_absolute_target(struct text *target, struct text *host, struct string *storage) {
    struct text rest = *target;
    text_split(&rest, ':');
    if (text_starts_with(*target, TEXT("/")) || !text_starts_with(rest, TEXT("//")))
        return;
    size_t end = 2;
    while (end < rest.length && rest.data[end] != '/' && rest.data[end] != '?')
        end++;
    *host = (struct text){rest.data + 2, end - 2};
    *target = text_after(rest, end);
    if (text_starts_with(*target, TEXT("/")))
        return;
    string_printf(storage, "/%.*s", TEXT_ARGS(*target));
    *target = string_text(storage);
}

/* Fills head->fields in HTTP/2 form, without hop-by-hop fields. Returns an error message or NULL.
 * `path` is scratch space. */
static const char *translate(struct http1_request_parser *parser, struct http1_head *head,
                             struct string *path) {
    const struct headers *in = &parser->fields.block;
    struct headers *out = &head->fields;
    struct text method = text_of(llhttp_method_name(parser->llhttp.method));
    struct text host = {0}, target = string_text(&parser->fields.target);
    size_t hosts = 0, codings = 0;
    bool wants_trailers = false, has_unsupported_coding = false;
    const char *error = NULL;
    for (size_t i = 0; i < in->count; i++) {
        struct text name = in->fields[i].name, value = in->fields[i].value;
        error = error ? error : http1_check_field(&in->fields[i]);
        if (text_equals(name, TEXT("host")) && hosts++ == 0)
            host = value;
        else if (text_equals(name, TEXT("te")))
            wants_trailers |= text_has_token(value, TEXT("trailers"));
        else if (text_equals(name, TEXT("content-type")))
            wants_trailers |= grpc_is_content_type(value); /* gRPC servers need "te: trailers". */
        else if (text_equals(name, TEXT("transfer-encoding")))
            has_unsupported_coding |= http1_is_unsupported_coding(value, &codings);
    }
    split_absolute_target(&target, &host, path);

    headers_add(out, TEXT(":method"), method);
    headers_add(out, TEXT(":scheme"), parser->is_tls ? TEXT("https") : TEXT("http"));
    headers_add(out, TEXT(":authority"), host.length ? host : TEXT("localhost"));
    if (!text_equals(method, TEXT("CONNECT")))
        headers_add(out, TEXT(":path"), target);
    if (parser->fields.options.length > HTTP1_CONNECTION_OPTIONS_SIZE)
        return "the Connection header is too long";
    for (size_t i = 0; i < in->count; i++)
        if (!http1_is_hop_by_hop(in->fields[i].name, string_text(&parser->fields.options)))
            headers_add(out, in->fields[i].name, in->fields[i].value);
    if (wants_trailers)
        headers_add(out, TEXT("te"), TEXT("trailers"));

    if (error)
        return error;
    if (hosts > 1 || (hosts == 0 && !head->is_http10))
        return "a request needs exactly one Host header";
    if (!text_is_made_of(host, "-._~:[]%"))
        return "the Host header is not a host and port";
    if (has_unsupported_coding || (codings && head->is_http10))
        return "Transfer-Encoding can only be chunked, and needs HTTP/1.1";
    return NULL;
}

/* Passes the head to on_head. With an error in `refusal`, the head may be incomplete. */
static void deliver_head(struct http1_request_parser *parser, struct status refusal) {
    llhttp_t *llhttp = &parser->llhttp;
    struct http1_head head = {.refusal = refusal};
    head.is_keep_alive = llhttp_should_keep_alive(llhttp);
    head.is_bodyless = !(llhttp->flags & F_CHUNKED) && llhttp->content_length == 0;
    head.is_http10 = llhttp->http_major == 1 && llhttp->http_minor == 0;
    struct string path = {0};
    const char *error = translate(parser, &head, &path);
    if (error && refusal.code == RPC_OK)
        head.refusal = status_new(RPC_INVALID_ARGUMENT, "%s", error);
    head.fields.is_broken |=
        path.is_broken || parser->fields.target.is_broken || parser->fields.block.is_broken;
    string_fini(&path);
    http1_fields_clear(&parser->fields);
    parser->state = head.refusal.code == RPC_OK ? HTTP1_IN_BODY : HTTP1_BROKEN;
    parser->ops->on_head(parser, head);
}

static int on_head_end(llhttp_t *llhttp) {
    struct http1_request_parser *parser = parser_of(llhttp);
    llhttp->upgrade = 0; /* Ignores an Upgrade offer, such as curl's h2c. */
    deliver_head(parser, llhttp->http_major == 1
                             ? (struct status){0}
                             : status_new(RPC_INVALID_ARGUMENT,
                                          "the request line must end in HTTP/1.1 or HTTP/1.0"));
    return parser->state == HTTP1_BROKEN ? -1 : HPE_OK;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_request_parser *parser = parser_of(llhttp);
    parser->ops->on_body(parser, (struct slice){(const uint8_t *)at, length, parser->input_chunk});
    return HPE_OK;
}

static int on_end(llhttp_t *llhttp) {
    struct http1_request_parser *parser = parser_of(llhttp);
    parser->state = HTTP1_BETWEEN_REQUESTS;
    llhttp->method = HTTP_GET; /* Or an invalid request after HEAD would get no error body. */
    struct headers trailers = {.is_broken = parser->fields.block.is_broken};
    for (size_t i = 0; i < parser->fields.block.count; i++) {
        const struct header *field = &parser->fields.block.fields[i];
        if (http1_is_legal_field(field) && !http1_is_hop_by_hop(field->name, TEXT("")))
            headers_add(&trailers, field->name, field->value);
    }
    http1_fields_clear(&parser->fields);
    parser->ops->on_end(parser, trailers);
    return HPE_PAUSED;
}

void http1_request_parser_init(struct http1_request_parser *parser,
                               const struct http1_request_parser_ops *ops, size_t header_size,
                               bool is_tls) {
    static const llhttp_settings_t settings = {.on_message_begin = on_begin,
                                               .on_url = http1_on_target,
                                               .on_header_field = http1_on_name,
                                               .on_header_value = http1_on_value,
                                               .on_header_value_complete = http1_on_field,
                                               .on_headers_complete = on_head_end,
                                               .on_body = on_body,
                                               .on_message_complete = on_end};
    *parser = (struct http1_request_parser){
        .ops = ops, .fields.size_limit = header_size, .is_tls = is_tls};
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
    parser->llhttp.data = &parser->fields;
}

void http1_request_parser_fini(struct http1_request_parser *parser) {
    http1_fields_clear(&parser->fields);
}

static void report_error(struct http1_request_parser *parser) {
    struct status error =
        http1_fields_are_too_large(&parser->fields)
            ? frontend_head_too_large(parser->fields.size_limit)
            : status_new(RPC_INVALID_ARGUMENT, "the request is not valid HTTP/1.1: %s",
                         llhttp_get_error_reason(&parser->llhttp));
    if (parser->state == HTTP1_IN_BODY) {
        parser->state = HTTP1_BROKEN;
        parser->ops->on_bad_body(parser, error);
    } else {
        deliver_head(parser, error);
    }
}

size_t http1_request_parser_read(struct http1_request_parser *parser, struct slice data) {
    if (parser->state == HTTP1_BROKEN)
        return data.length;
    parser->input_chunk = data.chunk;
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, (const char *)data.data, data.length);
    if (result == HPE_PAUSED) {
        llhttp_resume(&parser->llhttp);
        return (size_t)(llhttp_get_error_pos(&parser->llhttp) - (const char *)data.data);
    }
    if (result != HPE_OK && parser->state != HTTP1_BROKEN)
        report_error(parser);
    return data.length;
}
