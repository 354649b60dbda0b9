/* Plain HTTP callers. They can reach only HTTP upstreams, and get the gateway's errors as JSON. */
#include "rpc/call/path.h"
#include "rpc/codecs/json/error.h"

#include <ctype.h>

/* A path such as /api/users is a legal method name, but is far more likely to be a web path. */
static bool looks_like_method(struct text path) {
    bool has_dot_or_capital = false;
    for (size_t i = 0; i < path.length; i++)
        has_dot_or_capital |= path.data[i] == '.' || isupper((unsigned char)path.data[i]);
    return has_dot_or_capital && path_has_method_form(path);
}

static struct status refuse(const struct request *request) {
    if (!looks_like_method(request->path))
        return codec_refusal(request, RPC_UNIMPLEMENTED, 404,
                             "is not a method; its route takes gRPC, or a POST of JSON to "
                             "/package.Service/Method");
    return codec_refusal(request, RPC_INVALID_ARGUMENT,
                         text_equals(request->method, TEXT("POST")) ? 415 : 405,
                         "takes gRPC, or a POST of JSON");
}

const struct codec http_codec = {
    .layout = codec_json_layout, .check = refuse, .write_end = json_write_end};
