/* The codec for callers that POST JSON to /package.Service/Method. */
#include "rpc/codecs/json/error.h"
#include "rpc/codecs/json/transcoder.h"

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

static bool matches(const struct request *request) {
    if (!text_equals(request->method, TEXT("POST")))
        return false;
    struct text rest = request->path;
    struct text root = text_split(&rest, '/'), service = text_split(&rest, '/');
    struct text method = text_split(&rest, '/');
    return !root.length && service.length && method.length && !rest.data &&
           is_json_type(headers_find(&request->headers, TEXT("content-type")));
}

static struct status check(const struct request *request) {
    if (request->has_encoded_slash) /* codec_check refuses the path, which takes precedence. */
        return (struct status){0};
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

static const struct proto_method *find_method(const struct proto_pool *pool,
                                              const struct request *request) {
    return proto_pool_method(pool, request->path);
}

const struct codec json_codec = {.matches = matches,
                                 .layout = codec_json_layout,
                                 .check = check,
                                 .find_method = find_method,
                                 .open = transcoder_new,
                                 .write_end = json_write_end};
