#include "rpc/codecs/web/connect.h"

#include "rpc/codecs/json/error.h"
#include "rpc/grpc/details.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/base64.h"
#include "rpc/protobuf/output.h"

#include <ctype.h>

#define TIMEOUT_HEADER "connect-timeout-ms"

static bool parse_timeout(struct text value, uint64_t *timeout_ms) {
    enum { MAX_DIGITS = 10 };
    return value.length <= MAX_DIGITS && text_to_number(value, UINT64_MAX, timeout_ms);
}

struct status connect_check_headers(const struct request *request) {
    struct text version = headers_find(&request->headers, TEXT("connect-protocol-version"));
    if (version.data && !text_equals(version, TEXT("1")))
        return status_invalid("connect-protocol-version", version, "is not 1");
    struct text timeout = headers_find(&request->headers, TEXT(TIMEOUT_HEADER));
    if (timeout.data && !parse_timeout(timeout, &(uint64_t){0}))
        return status_invalid(TIMEOUT_HEADER, timeout, "is not a number of at most 10 digits");
    return (struct status){0};
}

int64_t connect_timeout_ns(const struct request *request) {
    uint64_t timeout_ms;
    return parse_timeout(headers_find(&request->headers, TEXT(TIMEOUT_HEADER)), &timeout_ms)
               ? (int64_t)timeout_ms * MILLISECOND
               : NEVER;
}

/* Connect's codes are gRPC's in lower case, except for the spelling of one. */
static void add_code(struct string *out, enum rpc_code code) {
    for (const char *c = code == RPC_CANCELLED ? "canceled" : rpc_code_name(code); *c; c++)
        output_byte(out, (char)tolower(*c));
}

/* A detail has its type's name in place of the URL, and base64 with no padding. */
static void add_detail(struct string *out, struct text any) {
    struct text name = {0};
    for (struct text url = wire_find_bytes(any, ANY_TYPE_URL); url.data;)
        name = text_split(&url, '/');
    string_add(out, TEXT("{\"type\":"));
    string_add_json(out, name);
    string_add(out, TEXT(",\"value\":\""));
    base64_encode(out, wire_find_bytes(any, ANY_VALUE));
    while (!out->is_broken && out->data[out->length - 1] == '=')
        output_rewind(out, out->length - 1);
    string_add(out, TEXT("\"}"));
}

static void add_details(struct string *out, struct text encoded) {
    struct string decoded = {0};
    size_t count = 0;
    if (base64_decode(&decoded, encoded)) {
        struct wire_reader reader = {.rest = string_text(&decoded)};
        for (struct text any; wire_next_bytes(&reader, STATUS_DETAILS, &any);) {
            string_add(out, count++ ? TEXT(",") : TEXT(",\"details\":["));
            add_detail(out, any);
        }
    }
    string_add(out, count ? TEXT("]") : TEXT(""));
    out->is_broken |= decoded.is_broken;
    string_fini(&decoded);
}

void connect_add_error(struct string *out, const struct status *status) {
    string_add(out, TEXT("{\"code\":\""));
    add_code(out, status->code);
    string_add(out, TEXT("\""));
    if (status_message(status).length) {
        string_add(out, TEXT(",\"message\":"));
        string_add_json(out, status_message(status));
    }
    struct text details = headers_find(&status->trailers, GRPC_DETAILS_HEADER);
    if (details.length)
        add_details(out, details);
    string_add(out, TEXT("}"));
}

void connect_write_error(struct response_end *end, const struct request *request,
                         const struct status *status, bool has_head) {
    if (has_head) {
        end->is_abort = status->code != RPC_OK;
        return;
    }
    connect_add_error(&end->body, status);
    json_add_head(&end->block, status, TEXT("application/json"));
    headers_add_number(&end->block, TEXT("content-length"), end->body.length);
    json_add_metadata(&end->block, &status->trailers);
    if (text_equals(request->method, TEXT("HEAD")))
        end->body.length = 0;
}
