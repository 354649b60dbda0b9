#include "gateway/services/local.h"

#include "gateway/services/engine/step_call.h"
#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

static const struct {
    struct text path;
    method_open_fn *open;
    const struct step_method *steps; /* For step_call_new, if `open` is NULL. */
} methods[] = {
    {TEXT_INIT(ENGINE_PREFIX "Run"), .steps = &run_method}, /* The most frequent calls are first. */
    {TEXT_INIT(ENGINE_PREFIX "Search"), .steps = &search_method},
    {TEXT_INIT(FANOUT_PREFIX "Gather"), .open = gather_new},
    {TEXT_INIT(FANOUT_PREFIX "GatherStream"), .open = gather_new},
    {TEXT_INIT(HEALTH_PREFIX "Check"), .open = health_new},
    {TEXT_INIT(HEALTH_PREFIX "Watch"), .open = health_new},
    {TEXT_INIT(REFLECTION_V1), .open = reflection_new},
    {TEXT_INIT(REFLECTION_V1ALPHA), .open = reflection_new},
    {TEXT_INIT(ENGINE_PREFIX "Enqueue"), .steps = &enqueue_method},
    {TEXT_INIT(ENGINE_PREFIX "ListDevices"), .steps = &list_devices_method},
    {TEXT_INIT(OBJECTS_PREFIX "Put"), .open = put_new},
    {TEXT_INIT(OBJECTS_PREFIX "Get"), .open = get_new},
    {TEXT_INIT(OBJECTS_PREFIX "Copy"), .steps = &copy_method},
    {TEXT_INIT(OBJECTS_PREFIX "Delete"), .open = delete_new},
    {TEXT_INIT(OBJECTS_PREFIX "List"), .open = list_objects_new},
};

struct call *local_call_new(const struct destination *destination, struct request *request,
                            struct caller *caller) {
    for (size_t i = 0; i < LENGTH(methods); i++)
        if (text_equals(request->path, methods[i].path))
            return methods[i].open ? methods[i].open(destination, request, caller)
                                   : step_call_new(methods[i].steps, destination, request, caller);
    return call_new_ended(destination->router->loop, caller,
                          status_new(RPC_UNIMPLEMENTED, "upstream local has no method %.*s",
                                     TEXT_ARGS(request_quoted_path(request))));
}
