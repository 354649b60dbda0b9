#include "rpc/codecs/rest/codec.h"

#include "rpc/codecs/json/content_type.h"
#include "rpc/codecs/json/error.h"
#include "rpc/codecs/json/transcoder.h"
#include "rpc/codecs/rest/http_body.h"
#include "rpc/codecs/rest/url.h"
#include "rpc/protobuf/json/parameters.h"

extern const struct codec json_codec, http_codec;

bool rest_may_match(const struct request *request) {
    return request->codec == &http_codec || request->codec == &json_codec;
}

/* Returns absent text if the request is not a preflight. */
static struct text preflight_method(const struct request *request) {
    return text_equals(request->method, TEXT("OPTIONS"))
               ? headers_find(&request->headers, TEXT("access-control-request-method"))
               : (struct text){0};
}

struct text rest_method_to_match(const struct request *request) {
    struct text asked = preflight_method(request);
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
    if (preflight_method(request).data)
        return codec_refusal(request, RPC_PERMISSION_DENIED, 403,
                             "refuses this preflight: it names no origin that the route allows");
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

static struct status read_parameters(struct rest_request *rest, const struct request *request,
                                     struct json_style style) {
    const struct rest_binding *binding = rest->binding;
    bool takes_query = !binding->has_body || binding->request_field;
    if (rest->query.length && !takes_query && !style.ignores_unknown)
        return status_invalid("the query", rest->query,
                              "would be ignored: this path takes its fields in the body");
    if (binding->has_raw_request)
        add_content_type(rest, request);
    struct status status = url_read_path(&binding->path, rest->path, &rest->parameters);
    if (status.code == RPC_OK && takes_query)
        status = url_read_query(rest->query, &rest->parameters);
    if (status.code != RPC_OK)
        return status;
    size_t size = rest->parameters.capacity + rest->parameters.length; /* A conversion copies it. */
    if (rest->parameters.is_broken || !budget_take(request->account, size))
        return status_no_memory();
    rest->charge = size;
    return status;
}

static struct call *open_call(const struct codec_settings *settings, struct loop *loop,
                              const struct request *request, struct caller *caller) {
    const struct rest_binding *binding = request->rest->binding;
    struct status status = read_parameters(request->rest, request, settings->json);
    if (status.code != RPC_OK)
        return call_new_ended(loop, caller, status);
    /* The settings' method may be from a newer schema than the binding, so fields go by number. */
    struct body_mapping mapping = {
        .request_field = binding->request_field ? binding->request_field->number : 0,
        .reply_field = binding->reply_field ? binding->reply_field->number : 0,
        .parameters = string_text(&request->rest->parameters),
        .parse_raw = !binding->has_body         ? http_body_parse_none
                     : binding->has_raw_request ? http_body_parse
                                                : NULL,
        .print_raw = binding->has_raw_reply ? http_body_print : NULL,
        .has_one_request =
            !binding->has_body || (request->is_bodyless && request->rest->parameters.length)};
    return transcoder_new_mapped(settings, &mapping, loop, request, caller);
}

bool rest_request_bind(struct rest_request *rest, struct request *request) {
    static const struct codec codec = {
        .check = check, .find_method = find_method, .open = open_call, .write_end = json_write_end};
    request->rest = rest;
    request->codec = &codec;
    return request_retarget(request, rest->binding->method->path, !preflight_method(request).data);
}

void rest_request_fini(struct rest_request *rest, struct budget_account *account) {
    if (rest->charge)
        budget_give(account, rest->charge);
    string_fini(&rest->parameters);
}
