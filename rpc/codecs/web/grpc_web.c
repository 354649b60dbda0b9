/* gRPC-Web, as gRPC's PROTOCOL-WEB.md defines it. It is gRPC with the trailers in the body, and
 * with base64 around the whole body in its text form. */
#include "rpc/call/metadata.h"
#include "rpc/codecs/web/base64_call.h"
#include "rpc/codecs/web/base64_stream.h"
#include "rpc/codecs/web/envelope_call.h"
#include "rpc/grpc/message.h"
#include "rpc/protobuf/output.h"

#define BINARY_TYPE "application/grpc-web"
#define TEXT_TYPE BINARY_TYPE "-text"
#define PLAIN_SUCCESS "\x80\0\0\0\x0fgrpc-status:0\r\n"

enum { TRAILERS_FLAG = 0x80 };

/* Indexed by whether the reply is text, and then by whether it is JSON. */
static const struct headers reply_heads[2][2] = {
    {CONSTANT_HEAD(BINARY_TYPE "+proto"), CONSTANT_HEAD(BINARY_TYPE "+json")},
    {CONSTANT_HEAD(TEXT_TYPE "+proto"), CONSTANT_HEAD(TEXT_TYPE "+json")}};

struct web_type {
    bool is_known, is_text, is_json;
};

static struct web_type type_of(const struct request *request) {
    struct text subtype = media_type_of(request), type = text_split(&subtype, '+');
    bool is_text = text_equals_ignoring_case(type, TEXT(TEXT_TYPE));
    bool is_json = text_equals_ignoring_case(subtype, TEXT("json"));
    bool is_proto = !subtype.data || text_equals_ignoring_case(subtype, TEXT("proto"));
    bool is_binary = text_equals_ignoring_case(type, TEXT(BINARY_TYPE));
    return (struct web_type){(is_binary || is_text) && (is_proto || is_json), is_text, is_json};
}

static bool wants_text(const struct request *request, struct web_type type) {
    return type.is_text ||
           text_starts_with(headers_find(&request->headers, TEXT("accept")), TEXT(TEXT_TYPE));
}

static bool matches(const struct request *request) {
    return has_content_type_prefix(request, TEXT(BINARY_TYPE));
}

static bool needs_method(const struct request *request) {
    return type_of(request).is_json;
}

/* Only browsers use the text form, and they send one message. */
static bool unwrap_text(struct text body, struct text unused, struct string *message,
                        bool *is_compressed) {
    struct base64_stream stream = {0};
    if (!base64_stream_read(&stream, body, message) || !base64_stream_end(&stream, message) ||
        message->is_broken || message->length < GRPC_PREFIX_SIZE)
        return false;
    const uint8_t *prefix = (const uint8_t *)message->data;
    size_t length = message->length - GRPC_PREFIX_SIZE;
    if (prefix[0] > *is_compressed || grpc_prefix_length(prefix) != length)
        return false;
    *is_compressed = prefix[0];
    memmove(message->data, message->data + GRPC_PREFIX_SIZE, length);
    output_rewind(message, length);
    return true;
}

static struct message_layout layout(const struct request *request) {
    struct web_type type = type_of(request);
    return (struct message_layout){type.is_text ? FRAMING_BODY : FRAMING_PREFIX, type.is_json,
                                   .encoding_header = "grpc-encoding",
                                   .unwrap = type.is_text ? unwrap_text : NULL, .is_single = true};
}

/* A backend's own grpc-status and grpc-message pass unchanged. */
static void add_trailers(struct headers *out, const struct status *status) {
    const struct headers *from = &status->trailers;
    if (!headers_find(from, TEXT("grpc-status")).data)
        grpc_add_status(out, status);
    for (size_t i = 0; i < from->count; i++) {
        const struct header *field = &from->fields[i];
        if (!header_is_pseudo(field) && !text_equals(field->name, TEXT("content-type")) &&
            !text_equals(field->name, TEXT("content-length")) &&
            !text_equals(field->name, TEXT("content-encoding")))
            headers_add(out, field->name, field->value);
    }
    out->is_broken |= from->is_broken;
}

static void add_last_frame(struct string *out, const struct status *status) {
    struct headers trailers = {0};
    add_trailers(&trailers, status);
    size_t mark = envelope_begin(out);
    for (size_t i = 0; i < trailers.count; i++) {
        string_add(out, trailers.fields[i].name);
        string_add(out, TEXT(":"));
        string_add(out, trailers.fields[i].value);
        string_add(out, TEXT("\r\n"));
    }
    out->is_broken |= trailers.is_broken;
    envelope_end(out, mark, TRAILERS_FLAG);
    headers_fini(&trailers);
}

static const struct envelope_protocol protocol = {TEXT_INIT("grpc-encoding"), add_last_frame,
                                                  TEXT_INIT(PLAIN_SUCCESS)};

static struct status check(const struct request *request) {
    if (!type_of(request).is_known)
        return codec_refusal(request, RPC_UNIMPLEMENTED, 415,
                             "takes gRPC-Web as " BINARY_TYPE " or " TEXT_TYPE
                             ", with +proto or +json");
    return envelope_check(request, &protocol);
}

static struct call *open_call(const struct codec_settings *settings, struct loop *loop,
                              const struct request *request, struct caller *caller) {
    struct web_type type = type_of(request);
    bool is_reply_text = wants_text(request, type);
    struct envelope_format format = {
        .protocol = &protocol,
        .messages = {.is_json = type.is_json,
                     .encoding =
                         encoding_named(headers_find(&request->headers, protocol.encoding_header)),
                     .accepted = headers_find(&request->headers, TEXT("grpc-accept-encoding"))},
        .head = &reply_heads[is_reply_text][type.is_json],
        .is_request_base64 = type.is_text};
    struct call *call = envelope_call_new(settings, loop, request, &format, caller);
    return call && is_reply_text ? base64_call_insert(call, request, type.is_text) : call;
}

/* As in gRPC, a reply with no head is only trailers, which then go in the head. */
static void write_end(struct response_end *end, const struct request *request,
                      const struct status *status, bool has_head) {
    if (has_head) {
        end->is_abort = status->code != RPC_OK;
        return;
    }
    struct web_type type = type_of(request);
    const struct headers *usual = &reply_heads[wants_text(request, type)][type.is_json];
    headers_add_number(&end->block, TEXT(":status"), codec_http_status(request->codec, status));
    headers_add(&end->block, TEXT("content-type"), headers_find(usual, TEXT("content-type")));
    add_trailers(&end->block, status);
}

const struct codec grpc_web_codec = {.matches = matches,
                                     .layout = layout,
                                     .check = check,
                                     .needs_method = needs_method,
                                     .find_method = find_method_by_path,
                                     .open = open_call,
                                     .write_end = write_end,
                                     .fails_with_200 = true};
