/* The Connect protocol's streams. They are framed as gRPC is, and end with a frame of JSON. */
#include "rpc/codecs/json/error.h"
#include "rpc/codecs/web/connect.h"
#include "rpc/codecs/web/envelope_call.h"

#include <stdlib.h>

#define TYPE "application/connect"
#define PLAIN_SUCCESS "\x02\0\0\0\x02{}"

enum { END_STREAM_FLAG = 2 };

static const struct headers proto_head = CONSTANT_HEAD(TYPE "+proto");
static const struct headers json_head = CONSTANT_HEAD(TYPE "+json");

static bool matches(const struct request *request) {
    return has_content_type_prefix(request, TEXT(TYPE "+"));
}

static bool is_json(const struct request *request) {
    return text_equals_ignoring_case(media_type_of(request), TEXT(TYPE "+json"));
}

static const struct headers *reply_head(const struct request *request) {
    return is_json(request) ? &json_head : &proto_head;
}

/* Keeps the order of a name's values, whose text is stored from the back of the block. */
static int compare_fields(const void *left, const void *right) {
    const struct header *a = left, *b = right;
    int order = proto_name_compare(a->name, b->name);
    return order ? order : (a->name.data < b->name.data) - (a->name.data > b->name.data);
}

/* Appends "metadata":{"name":["value",…],…}. There must be at least one field. */
static void add_metadata(struct string *out, struct headers *metadata) {
    qsort(metadata->fields, metadata->count, sizeof *metadata->fields, compare_fields);
    for (size_t i = 0; i < metadata->count; i++) {
        const struct header *field = &metadata->fields[i];
        if (i && text_equals(field->name, field[-1].name)) {
            string_add(out, TEXT(","));
        } else {
            string_add(out, i ? TEXT("],") : TEXT("\"metadata\":{"));
            string_add_json(out, field->name);
            string_add(out, TEXT(":["));
        }
        string_add_json(out, field->value);
    }
    string_add(out, TEXT("]}"));
}

static void add_last_frame(struct string *out, const struct status *status) {
    struct headers metadata = {0};
    json_add_metadata(&metadata, &status->trailers);
    size_t mark = envelope_begin(out);
    string_add(out, TEXT("{"));
    if (status->code != RPC_OK) {
        string_add(out, TEXT("\"error\":"));
        connect_add_error(out, status);
        string_add(out, metadata.count ? TEXT(",") : TEXT(""));
    }
    if (metadata.count)
        add_metadata(out, &metadata);
    string_add(out, TEXT("}"));
    out->is_broken |= metadata.is_broken;
    envelope_end(out, mark, END_STREAM_FLAG);
    headers_fini(&metadata);
}

static const struct envelope_protocol protocol = {TEXT_INIT("connect-content-encoding"),
                                                  add_last_frame, TEXT_INIT(PLAIN_SUCCESS)};

static struct message_layout layout(const struct request *request) {
    return (struct message_layout){FRAMING_PREFIX, is_json(request),
                                   .encoding_header = protocol.encoding_header.data};
}

static struct status check(const struct request *request) {
    if (!is_json(request) &&
        !text_equals_ignoring_case(media_type_of(request), TEXT(TYPE "+proto")))
        return codec_refusal(request, RPC_UNIMPLEMENTED, 415,
                             "takes a Connect stream as " TYPE "+proto or " TYPE "+json");
    struct status status = envelope_check(request, &protocol);
    return status.code == RPC_OK ? connect_check_headers(request) : status;
}

static struct call *open_call(const struct codec_settings *settings, struct loop *loop,
                              const struct request *request, struct caller *caller) {
    struct envelope_format format = {
        .protocol = &protocol,
        .messages = {.is_json = is_json(request),
                     .encoding =
                         encoding_named(headers_find(&request->headers, protocol.encoding_header)),
                     .accepted = headers_find(&request->headers, TEXT("connect-accept-encoding"))},
        .head = reply_head(request)};
    return envelope_call_new(settings, loop, request, &format, caller);
}

static void write_end(struct response_end *end, const struct request *request,
                      const struct status *status, bool has_head) {
    if (has_head || codec_http_status(request->codec, status) != 200) {
        connect_write_error(end, request, status, has_head);
        return;
    }
    add_last_frame(&end->body, status);
    headers_add_all(&end->block, reply_head(request));
    headers_add_number(&end->block, TEXT("content-length"), end->body.length);
    if (text_equals(request->method, TEXT("HEAD")))
        end->body.length = 0;
}

const struct codec connect_stream_codec = {.matches = matches,
                                           .layout = layout,
                                           .check = check,
                                           .timeout_ns = connect_timeout_ns,
                                           .needs_method = is_json,
                                           .find_method = find_method_by_path,
                                           .open = open_call,
                                           .write_end = write_end,
                                           .fails_with_200 = true};
