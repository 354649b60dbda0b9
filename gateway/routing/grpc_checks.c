#include "gateway/routing/grpc_checks.h"

#include "rpc/call/metadata.h"
#include "rpc/call/path.h"
#include "rpc/codecs/json/headers.h"

#include <ctype.h>

enum { FORBIDDEN = 403, NOT_FOUND = 404, METHOD_NOT_ALLOWED = 405, UNSUPPORTED_MEDIA_TYPE = 415 };

/* A sender that is refused here is no gRPC client, whatever its content type. So it gets the HTTP
 * status too, which only a relayed head can carry beside a gRPC status. */
static struct status refuse(const struct request *request, enum rpc_code code, uint16_t http_status,
                            const char *cause) {
    struct status status =
        status_new(code, "%.*s %s", TEXT_ARGS(request_quoted_path(request)), cause);
    status.http_status = http_status;
    if (request->is_grpc) {
        struct headers head = {0};
        headers_add_number(&head, TEXT(":status"), http_status);
        headers_add(&head, TEXT("content-type"), TEXT("application/grpc"));
        grpc_add_status(&head, &status);
        status.trailers = head;
        status.is_relayed = true;
    }
    if (http_status == METHOD_NOT_ALLOWED)
        headers_add(&status.trailers, TEXT("allow"), TEXT("POST"));
    return status;
}

/* A path such as /api/users could name a method of a service with no package, but does not. */
static bool looks_like_method(struct text path) {
    bool has_dot_or_capital = false;
    for (size_t i = 0; i < path.length; i++)
        has_dot_or_capital |= path.data[i] == '.' || isupper((unsigned char)path.data[i]);
    return has_dot_or_capital && path_has_method_form(path);
}

struct status grpc_check_request(const struct request *request) {
    bool is_post = text_equals(request->method, TEXT("POST"));
    if (request->is_from_browser)
        return refuse(request, RPC_PERMISSION_DENIED, FORBIDDEN,
                      "refuses a call with an Origin header, so that a web page cannot make one");
    if (request->is_grpc ? is_post : json_is_call(request))
        return request->has_encoded_slash
                   ? status_invalid("the path", request->path, "has an encoded slash")
                   : (struct status){0};
    if (!request->is_grpc && !looks_like_method(request->path))
        return refuse(request, RPC_UNIMPLEMENTED, NOT_FOUND,
                      "is not a method; its route takes gRPC, or a POST of JSON to "
                      "/package.Service/Method");
    return refuse(request, RPC_INVALID_ARGUMENT,
                  is_post ? UNSUPPORTED_MEDIA_TYPE : METHOD_NOT_ALLOWED,
                  "takes gRPC, or a POST of JSON");
}
