/* The codec for callers that POST JSON to /package.Service/Method. */
#include "rpc/codecs/json/content_type.h"
#include "rpc/codecs/json/error.h"
#include "rpc/codecs/json/transcoder.h"

static bool matches(const struct request *request) {
    if (!text_equals(request->method, TEXT("POST")))
        return false;
    struct text rest = request->path;
    struct text root = text_split(&rest, '/'), service = text_split(&rest, '/');
    struct text method = text_split(&rest, '/');
    return !root.length && service.length && method.length && !rest.data &&
           json_is_content_type(headers_find(&request->headers, TEXT("content-type")));
}

static struct status check(const struct request *request) {
    if (request->has_encoded_slash) /* codec_check refuses the path, which takes precedence. */
        return (struct status){0};
    struct text query = headers_find(&request->headers, TEXT(":path"));
    text_split(&query, '?');
    if (query.length)
        return status_invalid("the query", query,
                              "would be ignored: a JSON call takes its fields in the body");
    return json_check_coding(request);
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
