#include "rpc/codecs/rest/codec.h"

#include "rpc/codecs/cors.h"
#include "rpc/codecs/json/body_reader.h"
#include "rpc/codecs/json/content_type.h"
#include "rpc/codecs/json/error.h"
#include "rpc/codecs/json/transcoder.h"
#include "rpc/codecs/rest/http_body.h"
#include "rpc/codecs/rest/url.h"
#include "rpc/protobuf/json/parameters.h"

extern const struct codec json_codec, http_codec, connect_get_codec;

/* GET /v1/notes?message=a&encoding=b looks like Connect, and may be REST. */
bool rest_may_match(const struct request *request) {
    return request->codec == &http_codec || request->codec == &json_codec ||
           request->codec == &connect_get_codec;
}

struct text rest_method_to_match(const struct request *request) {
    struct text asked = cors_preflight_method(request);
    return asked.data ? asked : request->method;
}

/* Also accepts types such as application/merge-patch+json. */
static bool has_json_type(const struct request *request) {
    struct text value = headers_find(&request->headers, TEXT("content-type"));
    if (json_is_content_type(value))
        return true;
    struct text suffix = text_trim(text_split(&value, ';'));
    text_split(&suffix, '+');
    return text_equals_ignoring_case(suffix, TEXT("json"));
}

static struct status check(const struct request *request) {
    const struct rest_binding *binding = request->rest->binding;
    if (!binding->has_body || request->is_bodyless)
        return (struct status){0};
    if (!binding->has_raw_request && !has_json_type(request))
        return codec_refusal(request, RPC_INVALID_ARGUMENT, 415,
                             "takes a JSON body; send it as application/json");
    return json_check_coding(request);
}

static const struct proto_method *find_method(const struct proto_pool *pool,
                                              const struct request *request) {
    return proto_pool_method(pool, request->path);
}

static void add_content_type(struct rest_request *rest, const struct request *request) {
    const struct proto_field *field = rest->binding->request_field;
    size_t name = wire_begin(&rest->parameters, PARAMETER_BOUND);
    if (field)
        string_printf(&rest->parameters, "%.*s.", TEXT_ARGS(field->name));
    string_add(&rest->parameters, TEXT("content_type"));
    wire_end(&rest->parameters, name);
    wire_add_bytes(&rest->parameters, PARAMETER_BOUND,
                   headers_find(&request->headers, TEXT("content-type")));
}

static bool takes_query(const struct rest_binding *binding) {
    return !binding->has_body || binding->request_field;
}

/* Does nothing if it has succeeded before. */
static struct status read_parameters(struct rest_request *rest, const struct request *request) {
    if (rest->has_parameters)
        return (struct status){0};
    if (rest->binding->has_raw_request)
        add_content_type(rest, request);
    struct status status = url_read_path(&rest->binding->path, rest->path, &rest->parameters);
    if (status.code == RPC_OK && takes_query(rest->binding))
        status = url_read_query(rest->query, &rest->parameters);
    size_t size = rest->parameters.capacity + rest->parameters.length; /* A conversion copies it. */
    if (status.code == RPC_OK &&
        (rest->parameters.is_broken || !budget_take(request->account, size)))
        status = status_no_memory();
    rest->has_parameters = status.code == RPC_OK;
    if (rest->has_parameters)
        rest->charge = size;
    else
        string_fini(&rest->parameters);
    return status;
}

/* The call's method may be from a newer schema than the binding, so fields go by number. */
static struct body_mapping mapping_of(const struct request *request) {
    const struct rest_binding *binding = request->rest->binding;
    struct text parameters = string_text(&request->rest->parameters);
    return (struct body_mapping){
        .request_field = binding->request_field ? binding->request_field->number : 0,
        .reply_field = binding->reply_field ? binding->reply_field->number : 0,
        .parameters = parameters,
        .parse_raw = !binding->has_body         ? http_body_parse_none
                     : binding->has_raw_request ? http_body_parse
                                                : NULL,
        .print_raw = binding->has_raw_reply ? http_body_print : NULL,
        .has_one_request = !binding->has_body || (request->is_bodyless && parameters.length)};
}

/* A raw stream's messages end wherever its pieces happen to, so it has no first message to read. */
static struct message_layout layout(const struct request *request) {
    const struct rest_binding *binding = request->rest->binding;
    struct status status = read_parameters(request->rest, request);
    status_fini(&status);
    if (!request->rest->has_parameters ||
        (binding->has_raw_request && binding->method->is_client_streaming))
        return (struct message_layout){.framing = FRAMING_UNKNOWN};
    struct body_mapping mapping = mapping_of(request);
    struct message_layout found = codec_json_layout(request);
    found.convert = mapping.parse_raw ? mapping.parse_raw : json_to_request;
    found.field = mapping.request_field;
    found.parameters = mapping.parameters;
    found.is_single = mapping.has_one_request;
    return found;
}

static struct call *open_call(const struct codec_settings *settings, struct loop *loop,
                              const struct request *request, struct caller *caller) {
    struct rest_request *rest = request->rest;
    struct status status =
        rest->query.length && !takes_query(rest->binding) && !settings->json.ignores_unknown
            ? status_invalid("the query", rest->query,
                             "would be ignored: this path takes its fields in the body")
            : read_parameters(rest, request);
    if (status.code != RPC_OK)
        return call_new_ended(loop, caller, status);
    struct body_mapping mapping = mapping_of(request);
    return transcoder_new_mapped(settings, &mapping, loop, request, caller);
}

bool rest_request_bind(struct rest_request *rest, struct request *request) {
    static const struct codec codec = {.layout = layout,
                                       .check = check,
                                       .find_method = find_method,
                                       .open = open_call,
                                       .write_end = json_write_end};
    request->rest = rest;
    request->codec = &codec;
    return request_retarget(request, rest->binding->method->path,
                            !cors_preflight_method(request).data);
}

void rest_request_fini(struct rest_request *rest, struct budget_account *account) {
    if (rest->charge)
        budget_give(account, rest->charge);
    string_fini(&rest->parameters);
}
