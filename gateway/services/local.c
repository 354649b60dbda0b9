#include "gateway/services/local.h"

#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

static const struct {
    struct text path;
    method_open_fn *open;
} methods[] = {
    {TEXT_INIT(ENGINE_PREFIX "Run"), run_new}, /* The most frequent calls are first. */
    {TEXT_INIT(ENGINE_PREFIX "Search"), search_new},
    {TEXT_INIT(FANOUT_PREFIX "Gather"), gather_new},
    {TEXT_INIT(FANOUT_PREFIX "GatherStream"), gather_new},
    {TEXT_INIT(HEALTH_PREFIX "Check"), health_new},
    {TEXT_INIT(HEALTH_PREFIX "Watch"), health_new},
    {TEXT_INIT(REFLECTION_V1), reflection_new},
    {TEXT_INIT(REFLECTION_V1ALPHA), reflection_new},
    {TEXT_INIT(ENGINE_PREFIX "Enqueue"), enqueue_new},
    {TEXT_INIT(ENGINE_PREFIX "ListDevices"), list_devices_new},
    {TEXT_INIT(OBJECTS_PREFIX "Put"), put_new},
    {TEXT_INIT(OBJECTS_PREFIX "Get"), get_new},
    {TEXT_INIT(OBJECTS_PREFIX "Copy"), copy_call_new},
    {TEXT_INIT(OBJECTS_PREFIX "Delete"), delete_new},
    {TEXT_INIT(OBJECTS_PREFIX "List"), list_objects_new},
};

struct call *local_call_new(const struct destination *destination, struct request *request,
                            struct caller *caller) {
    for (size_t i = 0; i < LENGTH(methods); i++)
        if (text_equals(request->path, methods[i].path))
            return methods[i].open(destination, request, caller);
    return call_new_ended(destination->router->loop, caller,
                          status_new(RPC_UNIMPLEMENTED, "upstream local has no method %.*s",
                                     TEXT_ARGS(request_quoted_path(request))));
}
