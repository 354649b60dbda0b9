/* Loads sessions, and reads their inputs and outputs. */
#include "engine/models/onnx/allocator.h"

/* One thread for each run is the slot's own worker, so the runtime starts none that could spin. */
static OrtStatus *set_options(OrtSessionOptions *options, const char *folder) {
    OrtStatus *error = ort->SetIntraOpNumThreads(options, 1);
    if (!error)
        error = ort->SetInterOpNumThreads(options, 1);
    if (!error) /* The session would keep a pattern for every shape that callers ever sent. */
        error = ort->DisableMemPattern(options);
    if (!error)
        error = ort->DisableCpuMemArena(options);
    if (!error)
        error = ort->AddSessionConfigEntry(options, "session.use_env_allocators", "1");
    if (!error)
        error = ort->AddSessionConfigEntry(
            options, "session.model_external_initializers_file_folder_path", folder);
    return error;
}

struct status onnx_load(struct text file, const struct external_data *weights, const char *folder,
                        void **session) {
    OrtSessionOptions *options = NULL;
    OrtSession *made = NULL;
    OrtStatus *error = ONNX_MAKE(options, ort->CreateSessionOptions(&options));
    if (!error)
        error = set_options(options, folder);
    if (!error && weights->count)
        error = ort->AddExternalInitializersFromFilesInMemory(
            options, (const char *const *)weights->names, weights->contents, weights->sizes,
            weights->count);
    if (!error)
        error = ONNX_MAKE(made, ort->CreateSessionFromArray(onnx_environment, file.data,
                                                            file.length, options, &made));
    ort->ReleaseSessionOptions(options);
    *session = made;
    return onnx_status(error, RPC_FAILED_PRECONDITION);
}

void onnx_unload(void *session) {
    ort->ReleaseSession(session);
}

/* Leaves the datatype NULL for a sequence, a map or a type that the protocol lacks. */
static OrtStatus *read_spec(const OrtTypeInfo *type, struct tensor_spec *spec) {
    const OrtOptionalTypeInfo *optional = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    OrtStatus *error = ort->GetOnnxTypeFromTypeInfo(type, &kind);
    if (!error && kind == ONNX_TYPE_TENSOR)
        return (error = ort->CastTypeInfoToTensorInfo(type, &tensor)) || !tensor
                   ? error
                   : onnx_read_type(tensor, &spec->tensor);
    if (error || kind != ONNX_TYPE_OPTIONAL ||
        (error = ort->CastTypeInfoToOptionalTypeInfo(type, &optional)))
        return error;
    OrtTypeInfo *contained = NULL;
    spec->is_optional = true;
    if (!(error = ONNX_MAKE(contained, ort->GetOptionalContainedTypeInfo(optional, &contained))))
        error = read_spec(contained, spec);
    ort->ReleaseTypeInfo(contained);
    return error;
}

static struct status add_spec(const OrtSession *session, bool is_input, size_t index,
                              struct spec_list *list) {
    OrtAllocator *allocator = onnx_allocator();
    char *name = NULL;
    OrtTypeInfo *type = NULL;
    struct tensor_spec spec = {0};
    OrtStatus *error =
        ONNX_MAKE(name, (is_input ? ort->SessionGetInputName
                                  : ort->SessionGetOutputName)(session, index, allocator, &name));
    if (!error)
        error = ONNX_MAKE(type, (is_input ? ort->SessionGetInputTypeInfo
                                          : ort->SessionGetOutputTypeInfo)(session, index, &type));
    if (!error)
        error = read_spec(type, &spec);
    struct status status = onnx_status(error, RPC_FAILED_PRECONDITION);
    if (!error && spec.tensor.datatype) {
        spec.tensor.name = text_of(name);
        status = spec_list_add(list, &spec);
    } else if (!error && is_input && !spec.is_optional) {
        status =
            status_new(RPC_FAILED_PRECONDITION,
                       "its input \"%.100s\" is not a tensor that the protocol can carry", name);
    }
    ort->ReleaseTypeInfo(type);
    allocator->Free(allocator, name);
    return status;
}

struct status onnx_describe(void *session, struct signature *out) {
    size_t input_count = 0, output_count = 0;
    OrtStatus *error = ort->SessionGetInputCount(session, &input_count);
    if (!error)
        error = ort->SessionGetOutputCount(session, &output_count);
    struct status status = onnx_status(error, RPC_FAILED_PRECONDITION);
    for (size_t i = 0; i < input_count && status.code == RPC_OK; i++)
        status = add_spec(session, true, i, &out->inputs);
    for (size_t i = 0; i < output_count && status.code == RPC_OK; i++)
        status = add_spec(session, false, i, &out->outputs);
    if (status.code == RPC_OK && out->outputs.count == 0)
        return status_new(RPC_FAILED_PRECONDITION,
                          "none of its outputs is a tensor that the protocol can carry");
    return status;
}
