#include "rpc/codecs/json/error.h"

#include "rpc/grpc/details.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/base64.h"

enum { RETRY_AFTER_S = 1, TOO_MANY_REQUESTS = 429 };

/* Returns false if the conversion was cancelled. */
static bool add_detail(struct string *out, struct text any, struct json_options options) {
    const struct proto_message *any_type =
        proto_pool_any_type(options.any_types, TEXT(GRPC_TYPE_URL "google.protobuf.Any"));
    struct status status = {.code = RPC_NOT_FOUND};
    if (any_type)
        status = protobuf_to_json(any_type, any, options, out);
    if (status.code != RPC_OK) {
        string_add(out, TEXT("{\"@type\":"));
        string_add_json(out, wire_find_bytes(any, ANY_TYPE_URL));
        string_add(out, TEXT(",\"value\":\""));
        base64_encode(out, wire_find_bytes(any, ANY_VALUE));
        string_add(out, TEXT("\"}"));
    }
    bool is_cancelled = status.code == RPC_CANCELLED;
    status_fini(&status);
    return !is_cancelled && (!options.progress || options.progress->may_continue(options.progress));
}

struct status json_add_details(struct string *out, struct text encoded,
                               struct json_options options) {
    struct string decoded = {0};
    size_t start = out->length, count = 0;
    bool may_continue = true;
    if (base64_decode(&decoded, encoded)) {
        struct wire_reader reader = {.rest = string_text(&decoded)};
        for (struct text any; may_continue && wire_next_bytes(&reader, STATUS_DETAILS, &any);) {
            string_add(out, count++ ? TEXT(",") : TEXT(",\"details\":["));
            may_continue = add_detail(out, any, options);
        }
    }
    string_add(out, count ? TEXT("]") : TEXT(""));
    string_fini(&decoded);
    if (!may_continue)
        output_rewind(out, start);
    return (struct status){.code = may_continue ? RPC_OK : RPC_CANCELLED};
}

void json_add_error(struct string *out, const struct status *status, struct text details) {
    string_printf(out, "{\"code\":%d,\"message\":", status->code);
    string_add_json(out, status_message(status));
    struct text encoded = headers_find(&status->trailers, GRPC_DETAILS_HEADER);
    if (details.data)
        string_add(out, details);
    else if (encoded.data)
        CHECK(!json_add_details(out, encoded, (struct json_options){0}).code);
    string_add(out, TEXT("}"));
}

/* Returns the value of Retry-After in seconds, using the gRPC server's pushback if it sent one. */
static uint64_t retry_delay(const struct status *status) {
    uint64_t pushback_ms;
    bool has_pushback = text_to_number(
        headers_find(&status->trailers, TEXT("grpc-retry-pushback-ms")), INT32_MAX, &pushback_ms);
    return has_pushback ? (pushback_ms + 999) / 1000 : RETRY_AFTER_S;
}

void json_add_head(struct headers *head, const struct status *status, struct text content_type) {
    unsigned http_status =
        status->http_status ? status->http_status : rpc_code_to_http(status->code);
    headers_add_number(head, TEXT(":status"), http_status);
    headers_add(head, TEXT("content-type"), content_type);
    headers_add(head, TEXT("x-content-type-options"), TEXT("nosniff"));
    if (http_status == TOO_MANY_REQUESTS &&
        !headers_find(&status->trailers, TEXT("retry-after")).data)
        headers_add_number(head, TEXT("retry-after"), retry_delay(status));
}

void json_add_metadata(struct headers *out, const struct headers *from) {
    for (size_t i = 0; i < from->count; i++) {
        const struct header *field = &from->fields[i];
        if (!header_is_pseudo(field) && !text_starts_with(field->name, TEXT("grpc-")) &&
            !text_equals(field->name, TEXT("content-type")) &&
            !text_equals(field->name, TEXT("content-length")) &&
            !text_equals(field->name, TEXT("content-encoding")))
            headers_add(out, field->name, field->value);
    }
    out->is_broken |= from->is_broken;
}

void json_write_end_with(struct response_end *end, const struct request *request,
                         const struct status *status, bool has_head, struct string body) {
    if (has_head) {
        string_fini(&body);
        end->is_abort = status->code != RPC_OK;
        return;
    }
    end->body = body;
    string_add(&end->body, TEXT("\n"));
    json_add_head(&end->block, status, TEXT("application/json"));
    headers_add_number(&end->block, TEXT("content-length"), end->body.length);
    json_add_metadata(&end->block, &status->trailers);
    if (text_equals(request->method, TEXT("HEAD")))
        end->body.length = 0;
}

void json_write_end(struct response_end *end, const struct request *request,
                    const struct status *status, bool has_head) {
    struct string body = {0};
    if (!has_head)
        json_add_error(&body, status, (struct text){0});
    json_write_end_with(end, request, status, has_head, body);
}
