/* The Connect protocol's unary calls, as a POST and as a GET. */
#include "rpc/call/path.h"
#include "rpc/codecs/web/connect.h"
#include "rpc/codecs/web/connect_query.h"
#include "rpc/codecs/web/unary_call.h"

static struct call *open_checked(const struct codec_settings *settings, struct loop *loop,
                                 const struct request *request, struct unary_format format,
                                 struct caller *caller) {
    const struct proto_method *method = settings->method;
    if (settings->has_many_replies ||
        (method && (method->is_client_streaming || method->is_server_streaming)))
        return call_new_ended(
            loop, caller,
            codec_refusal(request, RPC_INVALID_ARGUMENT, 415,
                          "streams; POST application/connect+proto or application/connect+json"));
    format.messages.accepted = headers_find(&request->headers, TEXT("accept-encoding"));
    format.messages.must_inflate = true;
    return unary_call_new(settings, loop, request, &format, caller);
}

/* POST. */

static bool is_json(const struct request *request) {
    return text_equals_ignoring_case(media_type_of(request), TEXT("application/json"));
}

static bool is_proto(const struct request *request) {
    return text_equals_ignoring_case(media_type_of(request), TEXT("application/proto"));
}

/* Only the version header tells Connect's JSON from plain JSON. */
static bool matches_post(const struct request *request) {
    return headers_find(&request->headers, TEXT("connect-protocol-version")).data ||
           (has_content_type_prefix(request, TEXT("application/proto")) && is_proto(request) &&
            path_has_method_form(request->path));
}

static struct message_layout layout_of_post(const struct request *request) {
    return (struct message_layout){FRAMING_BODY, !is_proto(request),
                                   .encoding_header = "content-encoding", .is_single = true};
}

static struct status check_post(const struct request *request) {
    if (!text_equals(request->method, TEXT("POST")))
        return codec_refusal(request, RPC_UNKNOWN, 405,
                             "takes Connect as a POST, or as a GET with the message in its query");
    if (!is_proto(request) && !is_json(request))
        return codec_refusal(request, RPC_UNKNOWN, 415,
                             "takes Connect as application/proto or application/json");
    struct status status = encoding_check(
        "content-encoding", headers_find(&request->headers, TEXT("content-encoding")));
    return status.code == RPC_OK ? connect_check_headers(request) : status;
}

static struct call *open_post(const struct codec_settings *settings, struct loop *loop,
                              const struct request *request, struct caller *caller) {
    struct text encoding = headers_find(&request->headers, TEXT("content-encoding"));
    struct unary_format format = {
        .messages = {.is_json = settings->method != NULL, .encoding = encoding_named(encoding)}};
    return open_checked(settings, loop, request, format, caller);
}

const struct codec connect_unary_codec = {.matches = matches_post,
                                          .layout = layout_of_post,
                                          .check = check_post,
                                          .timeout_ns = connect_timeout_ns,
                                          .needs_method = is_json,
                                          .find_method = find_method_by_path,
                                          .open = open_post,
                                          .write_end = connect_write_error};

/* GET. */

static struct connect_query query_of(const struct request *request) {
    return connect_query_parse(headers_find(&request->headers, TEXT(":path")));
}

static bool matches_get(const struct request *request) {
    if (!text_equals(request->method, TEXT("GET")) || !path_has_method_form(request->path))
        return false;
    struct connect_query query = query_of(request);
    return text_equals(query.version, TEXT("v1")) || (query.encoding.data && query.message.data);
}

static bool unwrap_query(struct text body, struct text target, struct string *message,
                         bool *is_compressed) {
    struct connect_query query = connect_query_parse(target);
    struct status status = connect_query_message(&query, message);
    bool is_found = status.code == RPC_OK && query.message.data && !body.length;
    message->is_broken |= status.code == RPC_RESOURCE_EXHAUSTED;
    status_fini(&status);
    return is_found;
}

static struct message_layout layout_of_get(const struct request *request) {
    struct connect_query query = query_of(request);
    return (struct message_layout){FRAMING_BODY,
                                   text_equals(query.encoding, TEXT("json")),
                                   .encoding = query.compression,
                                   .unwrap = unwrap_query,
                                   .parameters = headers_find(&request->headers, TEXT(":path")),
                                   .is_single = true};
}

static struct status check_get(const struct request *request) {
    struct connect_query query = query_of(request);
    if (query.version.data && !text_equals(query.version, TEXT("v1")))
        return status_invalid("the parameter connect", query.version, "is not v1");
    if (!query.encoding.data || !query.message.data)
        return status_new(RPC_INVALID_ARGUMENT, "a Connect GET needs the parameter `%s`",
                          query.encoding.data ? "message" : "encoding");
    if (!text_equals(query.encoding, TEXT("proto")) && !text_equals(query.encoding, TEXT("json")))
        return codec_refusal(request, RPC_UNKNOWN, 415, "takes encoding=proto or encoding=json");
    struct status status = encoding_check("the compression", query.compression);
    return status.code == RPC_OK ? connect_check_headers(request) : status;
}

/* Any web page can cause a GET, with no Origin header and with its visitor's cookies. */
static struct call *open_get(const struct codec_settings *settings, struct loop *loop,
                             const struct request *request, struct caller *caller) {
    struct connect_query query = query_of(request);
    struct string message = {0};
    struct status status =
        settings->method->has_no_side_effects
            ? connect_query_message(&query, &message)
            : codec_refusal(
                  request, RPC_UNKNOWN, 405,
                  "takes only POST, because its idempotency_level is not NO_SIDE_EFFECTS");
    struct unary_format format = {.messages = {.is_json = text_equals(query.encoding, TEXT("json")),
                                               .encoding = encoding_named(query.compression)},
                                  .query_message = string_text(&message)};
    struct call *call = status.code == RPC_OK
                            ? open_checked(settings, loop, request, format, caller)
                            : call_new_ended(loop, caller, status);
    string_fini(&message);
    return call;
}

const struct codec connect_get_codec = {.matches = matches_get,
                                        .layout = layout_of_get,
                                        .check = check_get,
                                        .timeout_ns = connect_timeout_ns,
                                        .find_method = find_method_by_path,
                                        .open = open_get,
                                        .write_end = connect_write_error};
