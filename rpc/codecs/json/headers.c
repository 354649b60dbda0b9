#include "rpc/codecs/json/headers.h"

static bool is_json_type(struct text value) {
    /* curl -d sends the form type unless told otherwise. */
    static const char *const types[] = {"application/json",
                                        "application/x-www-form-urlencoded",
                                        "application/x-ndjson",
                                        "application/jsonl",
                                        "application/x-jsonlines",
                                        "text/plain",
                                        ""};
    struct text type = text_trim(text_split(&value, ';'));
    for (size_t i = 0; i < LENGTH(types); i++)
        if (text_equals_ignoring_case(type, text_of(types[i])))
            return true;
    return false;
}

bool json_is_call(const struct request *request) {
    if (request->is_grpc || !text_equals(request->method, TEXT("POST")))
        return false;
    struct text rest = request->path;
    struct text root = text_split(&rest, '/'), service = text_split(&rest, '/');
    struct text method = text_split(&rest, '/');
    return !root.length && service.length && method.length && !rest.data &&
           is_json_type(headers_find(&request->headers, TEXT("content-type")));
}

struct status json_check_call(const struct request *request) {
    struct text query = headers_find(&request->headers, TEXT(":path"));
    text_split(&query, '?');
    if (query.length)
        return status_invalid("the query", query,
                              "would be ignored: a JSON call takes its fields in the body");
    struct text coding = headers_find(&request->headers, TEXT("content-encoding"));
    if (!coding.data || text_equals_ignoring_case(coding, TEXT("identity")))
        return (struct status){0};
    struct status status = status_new(
        RPC_INVALID_ARGUMENT, "a JSON body cannot be compressed; send it without Content-Encoding");
    status.http_status = 415;
    return status;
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
