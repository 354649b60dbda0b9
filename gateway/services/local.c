#include "gateway/services/local.h"

#include "rpc/reflection/protocol.h"

static const struct {
    struct text path;
    struct call *(*open)(struct router *router, struct request *request, struct caller *caller);
} methods[] = {
    {TEXT_INIT(FANOUT_PREFIX "Gather"), gather_new},
    {TEXT_INIT(FANOUT_PREFIX "GatherStream"), gather_stream_new},
    {TEXT_INIT(HEALTH_PREFIX "Check"), health_check_new},
    {TEXT_INIT(HEALTH_PREFIX "Watch"), health_watch_new},
    {TEXT_INIT(REFLECTION_V1), reflection_new},
    {TEXT_INIT(REFLECTION_V1ALPHA), reflection_new},
};

struct call *local_call_new(struct router *router, struct request *request, struct caller *caller) {
    for (size_t i = 0; i < LENGTH(methods); i++)
        if (text_equals(request->path, methods[i].path))
            return methods[i].open(router, request, caller);
    return call_new_ended(router->loop, caller,
                          status_new(RPC_UNIMPLEMENTED, "upstream local has no method %.*s",
                                     TEXT_ARGS(request_quoted_path(request))));
}
