#include "rpc/transport/http1/reply_writer.h"

#include "rpc/call/metadata.h"
#include "rpc/transport/http1/fields.h"

static const char *reason_phrase(uint64_t http_status) {
    static const char *const phrases[] = {
        [200] = "OK",
        [204] = "No Content",
        [304] = "Not Modified",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [408] = "Request Timeout",
        [409] = "Conflict",
        [421] = "Misdirected Request",
        [429] = "Too Many Requests",
        [431] = "Request Header Fields Too Large",
        [500] = "Internal Server Error",
        [501] = "Not Implemented",
        [502] = "Bad Gateway",
        [503] = "Service Unavailable",
        [504] = "Gateway Timeout",
    };
    return http_status < LENGTH(phrases) && phrases[http_status] ? phrases[http_status] : "";
}

static void write_fields(struct string *out, const struct headers *block, bool with_length) {
    for (size_t i = 0; i < block->count; i++) {
        const struct header *field = &block->fields[i];
        if (!header_is_pseudo(field) &&
            (with_length || !text_equals(field->name, TEXT("content-length"))))
            http1_write_field(out, field->name, field->value);
    }
}

static enum http1_framing choose_framing(const struct headers *head, uint64_t http_status,
                                         struct http1_reply_options options) {
    if (options.is_to_head || http_status == 204 || http_status == 304)
        return HTTP1_NO_BODY;
    /* A gRPC reply ends in trailers, which only chunks can carry. */
    if (options.is_empty || (headers_find(head, TEXT("content-length")).data &&
                             !grpc_is_content_type(headers_find(head, TEXT("content-type")))))
        return HTTP1_LENGTH;
    return options.is_http10 ? HTTP1_UNTIL_CLOSE : HTTP1_CHUNKED;
}

enum http1_framing http1_write_reply_head(struct string *out, const struct headers *head,
                                          struct http1_reply_options options) {
    uint64_t http_status = 502;
    headers_read_http_status(head, &http_status);
    enum http1_framing framing = choose_framing(head, http_status, options);
    string_printf(out, "HTTP/1.1 %u %s\r\n", (unsigned)http_status, reason_phrase(http_status));
    write_fields(out, head,
                 framing == HTTP1_NO_BODY || (framing == HTTP1_LENGTH && !options.is_empty));
    if (framing == HTTP1_LENGTH && options.is_empty)
        string_add(out, TEXT("content-length: 0\r\n"));
    if (framing == HTTP1_CHUNKED)
        string_add(out, TEXT("transfer-encoding: chunked\r\n"));
    if (options.is_closing || framing == HTTP1_UNTIL_CLOSE)
        string_add(out, TEXT("connection: close\r\n"));
    else if (options.is_http10)
        string_add(out, TEXT("connection: keep-alive\r\n"));
    string_add(out, TEXT("\r\n"));
    return framing;
}

void http1_write_trailers(struct string *out, const struct headers *trailers) {
    string_add(out, TEXT("0\r\n"));
    write_fields(out, trailers, false);
    string_add(out, TEXT("\r\n"));
}
