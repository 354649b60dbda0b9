#include "gateway/services/local.h"

#include "gateway/services/engine/step_call.h"
#include "gateway/services/inference/call.h"
#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

static const struct {
    struct text path;
    /* Exactly one of these is set. */
    method_open_fn *open;
    const struct step_method *steps;
    const struct inference_method *inference;
} methods[] = {
    {TEXT_INIT(ENGINE_PREFIX "Run"), .steps = &run_method}, /* The most frequent calls are first. */
    {TEXT_INIT(ENGINE_PREFIX "Search"), .steps = &search_method},
    {TEXT_INIT(INFERENCE_PREFIX "ModelInfer"), .inference = &model_infer_method},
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
    {TEXT_INIT(INFERENCE_PREFIX "ModelStreamInfer"), .inference = &model_stream_infer_method},
    {TEXT_INIT(INFERENCE_PREFIX "ServerLive"), .inference = &server_live_method},
    {TEXT_INIT(INFERENCE_PREFIX "ServerReady"), .inference = &server_ready_method},
    {TEXT_INIT(INFERENCE_PREFIX "ServerMetadata"), .inference = &server_metadata_method},
    {TEXT_INIT(INFERENCE_PREFIX "ModelReady"), .inference = &model_ready_method},
    {TEXT_INIT(INFERENCE_PREFIX "ModelMetadata"), .inference = &model_metadata_method},
    {TEXT_INIT(INFERENCE_PREFIX "ModelConfig"), .inference = &model_config_method},
    {TEXT_INIT(INFERENCE_PREFIX "ModelStatistics"), .inference = &model_statistics_method},
    {TEXT_INIT(INFERENCE_PREFIX "RepositoryIndex"), .inference = &repository_index_method},
    {TEXT_INIT(INFERENCE_PREFIX "RepositoryModelLoad"), .inference = &model_load_method},
    {TEXT_INIT(INFERENCE_PREFIX "RepositoryModelUnload"), .inference = &model_unload_method},
};

struct call *local_call_new(const struct destination *destination, struct request *request,
                            struct caller *caller) {
    for (size_t i = 0; i < LENGTH(methods); i++) {
        if (!text_equals(request->path, methods[i].path))
            continue;
        if (methods[i].inference)
            return inference_call_new(methods[i].inference, destination, request, caller);
        return methods[i].open ? methods[i].open(destination, request, caller)
                               : step_call_new(methods[i].steps, destination, request, caller);
    }
    return call_new_ended(destination->router->loop, caller,
                          status_new(RPC_UNIMPLEMENTED, "upstream local has no method %.*s",
                                     TEXT_ARGS(request_quoted_path(request))));
}
