#include "rpc/json/error.h"

#include "rpc/grpc/details.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/json/base64.h"

static void add_detail(struct string *out, struct text any, const struct proto_pool *types) {
    const struct proto_message *any_type =
        types ? proto_pool_any_type(types, TEXT(GRPC_TYPE_URL "google.protobuf.Any")) : NULL;
    struct status status = {.code = RPC_NOT_FOUND};
    if (any_type)
        status = protobuf_to_json(any_type, any, (struct json_options){.any_types = types}, out);
    if (status.code != RPC_OK) {
        string_add(out, TEXT("{\"@type\":"));
        string_add_json(out, wire_find_bytes(any, ANY_TYPE_URL));
        string_add(out, TEXT(",\"value\":\""));
        base64_encode(out, wire_find_bytes(any, ANY_VALUE));
        string_add(out, TEXT("\"}"));
    }
    status_fini(&status);
}

static void add_details(struct string *out, struct text encoded, const struct proto_pool *types) {
    struct string decoded = {0};
    size_t count = 0;
    if (base64_decode(&decoded, encoded)) {
        struct wire_reader reader = {.rest = string_text(&decoded)};
        for (struct wire_field field; wire_next(&reader, &field);) {
            if (field.number != STATUS_DETAILS || field.type != WIRE_BYTES)
                continue;
            string_add(out, count++ ? TEXT(",") : TEXT(",\"details\":["));
            add_detail(out, field.bytes, types);
        }
    }
    string_add(out, count ? TEXT("]") : TEXT(""));
    string_fini(&decoded);
}

void json_add_error(struct string *out, const struct status *status,
                    const struct proto_pool *types) {
    string_printf(out, "{\"code\":%d,\"message\":", status->code);
    string_add_json(out, status_message(status));
    struct text details = headers_find(&status->trailers, GRPC_DETAILS_HEADER);
    if (details.data)
        add_details(out, details, types);
    string_add(out, TEXT("}"));
}

void json_add_head(struct headers *head, const struct status *status, struct text content_type) {
    headers_add_number(head, TEXT(":status"),
                       status->http_status ? status->http_status : rpc_code_to_http(status->code));
    headers_add(head, TEXT("content-type"), content_type);
    headers_add(head, TEXT("x-content-type-options"), TEXT("nosniff"));
}
