#include "rpc/transport/http1/request_parser.h"

#include "rpc/transport/frontend.h"

static size_t head_size(const struct http1_request_parser *parser) {
    return parser->target.length + http1_fields_size(&parser->fields);
}

static int collect(struct http1_request_parser *parser, struct string *into, const char *at,
                   size_t length) {
    string_add(into, (struct text){at, length});
    return head_size(parser) > parser->header_size ? HPE_USER : HPE_OK;
}

static int on_begin(llhttp_t *llhttp) {
    struct http1_request_parser *parser = llhttp->data;
    parser->state = HTTP1_IN_HEAD;
    return HPE_OK;
}

static int on_target(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_request_parser *parser = llhttp->data;
    return collect(parser, &parser->target, at, length);
}

static int on_name(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_request_parser *parser = llhttp->data;
    return collect(parser, &parser->fields.name, at, length);
}

static int on_value(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_request_parser *parser = llhttp->data;
    return collect(parser, &parser->fields.value, at, length);
}

static int on_field(llhttp_t *llhttp) {
    struct http1_request_parser *parser = llhttp->data;
    http1_fields_end_field(&parser->fields);
    return head_size(parser) > parser->header_size ? -1 : HPE_OK;
}

/* Hands on the head, or as much as there is of one that is refused. */
static void deliver_head(struct http1_request_parser *parser, struct status refusal) {
    llhttp_t *llhttp = &parser->llhttp;
    parser->fields.block.is_broken |= parser->target.is_broken;
    struct http1_request request = {.method = text_of(llhttp_method_name(llhttp->method)),
                                    .target = string_text(&parser->target),
                                    .fields = parser->fields.block,
                                    .is_tls = parser->is_tls,
                                    .is_http10 =
                                        llhttp->http_major == 1 && llhttp->http_minor == 0};
    struct http1_head head = {.is_bodyless =
                                  !(llhttp->flags & F_CHUNKED) && llhttp->content_length == 0,
                              .is_http10 = request.is_http10,
                              .is_keep_alive = llhttp_should_keep_alive(llhttp)};
    head.refusal = http1_read_request_head(&request, &head.fields);
    if (refusal.code != RPC_OK) {
        status_fini(&head.refusal);
        head.refusal = refusal;
    }
    http1_request_parser_fini(parser);
    parser->state = head.refusal.code == RPC_OK ? HTTP1_IN_BODY : HTTP1_BROKEN;
    parser->ops->on_head(parser, head);
}

static int on_head_end(llhttp_t *llhttp) {
    struct http1_request_parser *parser = llhttp->data;
    llhttp->upgrade = 0; /* An offer to upgrade, such as curl's h2c, is declined by ignoring it. */
    deliver_head(parser, llhttp->http_major == 1
                             ? (struct status){0}
                             : status_new(RPC_INVALID_ARGUMENT,
                                          "the request line must end in HTTP/1.1 or HTTP/1.0"));
    return parser->state == HTTP1_BROKEN ? -1 : HPE_OK;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_request_parser *parser = llhttp->data;
    parser->ops->on_body(parser, (struct slice){(const uint8_t *)at, length, parser->input_chunk});
    return HPE_OK;
}

static int on_end(llhttp_t *llhttp) {
    struct http1_request_parser *parser = llhttp->data;
    parser->state = HTTP1_BETWEEN_REQUESTS;
    llhttp->method = HTTP_GET; /* Or garbage after a HEAD would be refused without a body. */
    struct headers trailers = {.is_broken = parser->fields.block.is_broken};
    for (size_t i = 0; i < parser->fields.block.count; i++) {
        const struct header *field = &parser->fields.block.fields[i];
        if (http1_is_legal_field(field) && !http1_is_hop_by_hop(field->name, TEXT("")))
            headers_add(&trailers, field->name, field->value);
    }
    http1_fields_fini(&parser->fields);
    parser->ops->on_end(parser, trailers);
    return HPE_PAUSED;
}

void http1_request_parser_init(struct http1_request_parser *parser,
                               const struct http1_request_parser_ops *ops, size_t header_size,
                               bool is_tls) {
    static const llhttp_settings_t settings = {.on_message_begin = on_begin,
                                               .on_url = on_target,
                                               .on_header_field = on_name,
                                               .on_header_value = on_value,
                                               .on_header_value_complete = on_field,
                                               .on_headers_complete = on_head_end,
                                               .on_body = on_body,
                                               .on_message_complete = on_end};
    *parser =
        (struct http1_request_parser){.ops = ops, .header_size = header_size, .is_tls = is_tls};
    llhttp_init(&parser->llhttp, HTTP_REQUEST, &settings);
    parser->llhttp.data = parser;
}

void http1_request_parser_fini(struct http1_request_parser *parser) {
    string_fini(&parser->target);
    http1_fields_fini(&parser->fields);
}

static void report_fault(struct http1_request_parser *parser) {
    struct status fault =
        head_size(parser) > parser->header_size
            ? frontend_head_too_large(parser->header_size)
            : status_new(RPC_INVALID_ARGUMENT, "the request is not valid HTTP/1.1: %s",
                         llhttp_get_error_reason(&parser->llhttp));
    if (parser->state == HTTP1_IN_BODY) {
        parser->state = HTTP1_BROKEN;
        parser->ops->on_bad_body(parser, fault);
    } else {
        deliver_head(parser, fault);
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
        report_fault(parser);
    return data.length;
}
