#include "test/fuzz/support/speech.h"

#include "rpc/grpc/message.h"

#include <llhttp.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>

enum { FRAME_HEAD_SIZE = 9, MAX_STREAMS = 1024 };

/* Requests. */

static void add_frame(struct string *out, uint8_t type, uint8_t flags, uint8_t stream,
                      struct text payload) {
    uint8_t head[FRAME_HEAD_SIZE] = {
        0, (uint8_t)(payload.length >> 8), (uint8_t)payload.length, type, flags, [8] = stream};
    string_add(out, (struct text){(const char *)head, sizeof head});
    string_add(out, payload);
}

/* In HPACK's literal form. */
static void add_field(struct string *block, struct text name, struct text value) {
    CHECK(value.length < 127);
    string_printf(block, "%c%c%.*s%c%.*s", 0, (int)name.length, TEXT_ARGS(name), (int)value.length,
                  TEXT_ARGS(value));
}

void speech_add_grpc(struct string *out, struct text path, struct text message) {
    struct string block = {0}, body = {0};
    add_field(&block, TEXT(":method"), TEXT("POST"));
    add_field(&block, TEXT(":scheme"), TEXT("http"));
    add_field(&block, TEXT(":authority"), TEXT("stage"));
    add_field(&block, TEXT(":path"), path);
    add_field(&block, TEXT("content-type"), TEXT("application/grpc"));
    uint8_t prefix[GRPC_PREFIX_SIZE];
    string_add(&body, slice_text(grpc_prefix(message.length, false, prefix)));
    string_add(&body, message);

    string_add(out, TEXT(NGHTTP2_CLIENT_MAGIC));
    add_frame(out, NGHTTP2_SETTINGS, 0, 0, TEXT("\x00\x04\x40\x00\x00\x00")); /* Wide windows. */
    add_frame(out, NGHTTP2_WINDOW_UPDATE, 0, 0, TEXT("\x40\x00\x00\x00"));
    add_frame(out, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 1, string_text(&block));
    add_frame(out, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, 1, string_text(&body));
    string_fini(&block);
    string_fini(&body);
}

void speech_add_post(struct string *out, struct text path, struct text body) {
    string_printf(out, "POST %.*s HTTP/1.1\r\nhost: stage\r\ncontent-length: %zu\r\n\r\n",
                  TEXT_ARGS(path), body.length);
    string_add(out, body);
}

/* HTTP/2 replies. */

struct reply {
    uint32_t stream;
    bool has_head, has_status, has_ended;
};

static struct reply *find_reply(struct reply *replies, uint32_t stream) {
    size_t i = 0;
    while (replies[i].stream && replies[i].stream != stream)
        CHECK(++i < MAX_STREAMS);
    replies[i].stream = stream;
    return &replies[i];
}

static void check_field(struct reply *reply, nghttp2_nv field) {
    struct text name = {(char *)field.name, field.namelen};
    struct text value = {(char *)field.value, field.valuelen};
    CHECK(nghttp2_check_header_name(field.name, field.namelen));
    CHECK(nghttp2_check_header_value(field.value, field.valuelen));
    if (name.data[0] == ':') {
        CHECK(text_equals(name, TEXT(":status")) && value.length == 3 && !reply->has_head);
        reply->has_head = value.data[0] != '1';
    }
    CHECK(!text_equals(name, TEXT("connection")) && !text_equals(name, TEXT("transfer-encoding")));
    reply->has_status |= text_equals(name, TEXT("grpc-status"));
}

static void check_block(nghttp2_hd_inflater *inflater, struct reply *reply, struct slice block,
                        bool is_last) {
    for (int flags = NGHTTP2_HD_INFLATE_EMIT; flags == NGHTTP2_HD_INFLATE_EMIT;) {
        nghttp2_nv field;
        ssize_t used =
            nghttp2_hd_inflate_hd2(inflater, &field, &flags, block.data, block.length, is_last);
        CHECK(used >= 0);
        slice_take(&block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            check_field(reply, field);
    }
    if (is_last)
        nghttp2_hd_inflate_end_headers(inflater);
}

static size_t check_http2(struct slice heard, bool is_grpc_call) {
    struct reply replies[MAX_STREAMS] = {0};
    nghttp2_hd_inflater *inflater;
    CHECK(nghttp2_hd_inflate_new(&inflater) == 0);
    while (heard.length >= FRAME_HEAD_SIZE) {
        const uint8_t *head = slice_take(&heard, FRAME_HEAD_SIZE).data;
        struct slice payload = slice_take(&heard, (size_t)(head[0] << 16 | head[1] << 8 | head[2]));
        uint8_t type = head[3], flags = head[4];
        uint32_t stream = grpc_prefix_length(head + 4);
        if (stream == 0 || type == NGHTTP2_WINDOW_UPDATE)
            continue;
        struct reply *reply = find_reply(replies, stream);
        CHECK(!reply->has_ended || type == NGHTTP2_RST_STREAM || type == NGHTTP2_CONTINUATION);
        CHECK(reply->has_head || type != NGHTTP2_DATA);
        if (type == NGHTTP2_HEADERS || type == NGHTTP2_CONTINUATION)
            check_block(inflater, reply, payload, flags & NGHTTP2_FLAG_END_HEADERS);
        reply->has_ended |= type == NGHTTP2_RST_STREAM || (flags & NGHTTP2_FLAG_END_STREAM);
    }
    nghttp2_hd_inflate_del(inflater);
    CHECK(!is_grpc_call || (replies->has_status && replies->has_ended));
    size_t count = 0;
    for (const struct reply *reply = replies; reply->stream; reply++)
        count += reply->has_ended;
    return count;
}

/* HTTP/1.1 replies. */

static int on_reply_complete(llhttp_t *parser) {
    *(size_t *)parser->data += parser->status_code >= 200;
    return 0;
}

static size_t check_http1(struct text heard) {
    llhttp_settings_t settings = {.on_message_complete = on_reply_complete};
    size_t count = 0;
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = &count;
    bool is_legal = llhttp_execute(&parser, heard.data, heard.length) == HPE_OK;
    if (!is_legal)
        fprintf(stderr, "%s, in:\n%.*s\n", llhttp_get_error_reason(&parser), TEXT_ARGS(heard));
    CHECK(is_legal);
    llhttp_finish(&parser);
    return count;
}

size_t speech_check_replies(struct text heard, bool is_grpc_call) {
    if (text_starts_with(heard, TEXT("HTTP/")))
        return check_http1(heard);
    return check_http2(slice_of(heard), is_grpc_call);
}
