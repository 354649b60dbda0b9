#include "rpc/transport/http1/reply_parser.h"

#include "rpc/transport/http1/head.h"

/* What llhttp's callbacks may return, besides its error codes. */
enum { SKIP_BODY = 1, FAIL = -1 };

static int fail(struct http1_reply_parser *parser, const char *fault) {
    parser->state = HTTP1_REPLY_BROKEN;
    parser->fault = fault;
    return FAIL;
}

static int check_size(struct http1_reply_parser *parser) {
    if (http1_fields_size(&parser->fields) <= parser->header_size)
        return HPE_OK;
    parser->state = HTTP1_REPLY_TOO_LARGE;
    return FAIL;
}

static int on_name(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_reply_parser *parser = llhttp->data;
    string_add(&parser->fields.name, (struct text){at, length});
    return check_size(parser);
}

static int on_value(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_reply_parser *parser = llhttp->data;
    string_add(&parser->fields.value, (struct text){at, length});
    return check_size(parser);
}

static int on_field(llhttp_t *llhttp) {
    struct http1_reply_parser *parser = llhttp->data;
    http1_fields_end_field(&parser->fields);
    return check_size(parser);
}

/* Moves the collected fields to `last_block`. An `http_status` of zero means trailers. */
static int translate(struct http1_reply_parser *parser, unsigned http_status) {
    const char *fault =
        http1_read_reply_block(http_status, &parser->fields.block, &parser->last_block);
    http1_fields_fini(&parser->fields);
    return fault ? fail(parser, fault) : HPE_OK;
}

static bool is_interim(const llhttp_t *llhttp) {
    return llhttp->status_code < 200;
}

static int on_head_end(llhttp_t *llhttp) {
    struct http1_reply_parser *parser = llhttp->data;
    unsigned http_status = llhttp->status_code;
    if (llhttp->http_major != 1 || http_status < 100 || http_status > 999)
        return fail(parser, "a bad status line");
    if (http_status == 101)
        return fail(parser, "a switch of protocols that was not asked for");
    if (is_interim(llhttp))
        return SKIP_BODY;
    /* Such as "chunked" and a tab, whose chunks llhttp would pass on as the body. */
    if ((llhttp->flags & F_TRANSFER_ENCODING) && !(llhttp->flags & F_CHUNKED))
        return fail(parser, "Transfer-Encoding can only be chunked");
    if (translate(parser, http_status) != HPE_OK)
        return FAIL;
    bool is_until_close = llhttp_message_needs_eof(llhttp);
    bool declares_body = (llhttp->flags & F_CHUNKED) || llhttp->content_length;
    /* A server that declares a body on a 204 may send it, and that would pass for the next reply.
     */
    parser->is_keep_alive = !(http_status == 204 && declares_body);
    if (parser->is_to_head || http_status == 204 || http_status == 304 ||
        !(declares_body || is_until_close))
        return SKIP_BODY;
    parser->state = is_until_close ? HTTP1_REPLY_UNTIL_CLOSE : HTTP1_REPLY_IN_BODY;
    parser->ops->on_head(parser, &parser->last_block);
    headers_fini(&parser->last_block);
    return HPE_OK;
}

static int on_body(llhttp_t *llhttp, const char *at, size_t length) {
    struct http1_reply_parser *parser = llhttp->data;
    parser->ops->on_body(parser, (struct slice){(const uint8_t *)at, length, parser->input_chunk});
    return HPE_OK;
}

static int on_end(llhttp_t *llhttp) {
    struct http1_reply_parser *parser = llhttp->data;
    if (is_interim(llhttp))
        return HPE_PAUSED;
    if (parser->state == HTTP1_REPLY_IN_BODY && translate(parser, 0) != HPE_OK)
        return FAIL;
    parser->state = HTTP1_REPLY_WHOLE;
    parser->is_keep_alive &= llhttp_should_keep_alive(llhttp) != 0;
    return HPE_PAUSED;
}

static void restart(struct http1_reply_parser *parser) {
    static const llhttp_settings_t settings = {.on_header_field = on_name,
                                               .on_header_value = on_value,
                                               .on_header_value_complete = on_field,
                                               .on_headers_complete = on_head_end,
                                               .on_body = on_body,
                                               .on_message_complete = on_end};
    http1_fields_fini(&parser->fields);
    llhttp_init(&parser->llhttp, HTTP_RESPONSE, &settings);
    parser->llhttp.data = parser;
}

void http1_reply_parser_init(struct http1_reply_parser *parser,
                             const struct http1_reply_parser_ops *ops, size_t header_size,
                             bool is_to_head) {
    *parser = (struct http1_reply_parser){
        .ops = ops, .header_size = header_size, .is_to_head = is_to_head};
    restart(parser);
}

void http1_reply_parser_fini(struct http1_reply_parser *parser) {
    http1_fields_fini(&parser->fields);
    headers_fini(&parser->last_block);
}

void http1_reply_parser_read(struct http1_reply_parser *parser, struct slice *data) {
    CHECK(parser->state < HTTP1_REPLY_WHOLE);
    if (parser->state == HTTP1_REPLY_AWAITED)
        parser->state = HTTP1_REPLY_IN_HEAD;
    parser->input_chunk = data->chunk;
    while (data->length && parser->state < HTTP1_REPLY_WHOLE) {
        const char *start = (const char *)data->data;
        llhttp_errno_t result = llhttp_execute(&parser->llhttp, start, data->length);
        if (result == HPE_PAUSED) {
            slice_take(data, (size_t)(llhttp_get_error_pos(&parser->llhttp) - start));
            restart(parser);
            continue;
        }
        if (result != HPE_OK && parser->state < HTTP1_REPLY_WHOLE)
            fail(parser, llhttp_get_error_reason(&parser->llhttp));
        slice_take(data, data->length);
    }
}
