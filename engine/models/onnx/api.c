#include "engine/models/onnx/api.h"

#include "engine/devices/library.h"
#include "engine/models/onnx/allocator.h"
#include "engine/models/onnx/division.h"

#include <pthread.h>

const OrtApi *ort;
OrtEnv *onnx_environment;
OrtMemoryInfo *onnx_cpu_memory;
OrtStatus *onnx_no_memory;

static const ONNXTensorElementDataType element_types[LENGTH(datatypes)] = {
    [DataType_TYPE_BOOL] = ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
    [DataType_TYPE_UINT8] = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
    [DataType_TYPE_UINT16] = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
    [DataType_TYPE_UINT32] = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
    [DataType_TYPE_UINT64] = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
    [DataType_TYPE_INT8] = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
    [DataType_TYPE_INT16] = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,
    [DataType_TYPE_INT32] = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
    [DataType_TYPE_INT64] = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
    [DataType_TYPE_FP16] = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
    [DataType_TYPE_FP32] = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    [DataType_TYPE_FP64] = ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
    [DataType_TYPE_STRING] = ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING,
    [DataType_TYPE_BF16] = ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
};

ONNXTensorElementDataType onnx_from_datatype(const struct datatype *datatype) {
    return element_types[datatype - datatypes];
}

static const struct datatype *to_datatype(ONNXTensorElementDataType type) {
    for (size_t i = 1; i < LENGTH(element_types); i++)
        if (element_types[i] == type)
            return &datatypes[i];
    return NULL;
}

OrtStatus *onnx_read_type(const OrtTensorTypeAndShapeInfo *info, struct infer_tensor *out) {
    ONNXTensorElementDataType type;
    size_t rank = 0;
    out->datatype = NULL;
    OrtStatus *error = ort->GetDimensionsCount(info, &rank);
    if (error || rank > INFER_MAX_RANK || (error = ort->GetTensorElementType(info, &type)))
        return error;
    out->datatype = to_datatype(type);
    out->rank = rank;
    return ort->GetDimensions(info, out->shape, rank);
}

OrtStatus *onnx_require(OrtStatus *error, const void *address_of_result) {
    void *result;
    memcpy(&result, address_of_result, sizeof result);
    return error || result ? error : onnx_no_memory;
}

void onnx_release_error(OrtStatus *error) {
    if (error != onnx_no_memory)
        ort->ReleaseStatus(error);
}

struct status onnx_status(OrtStatus *error, enum rpc_code code) {
    enum { LONGEST_MESSAGE = 1000 };
    if (!error)
        return (struct status){0};
    const char *message = ort->GetErrorMessage(error);
    struct status status =
        strstr(message, "bad_alloc") /* The API has no code of its own for this. */
            ? status_no_memory()
            : status_new(code, "%.*s", TEXT_ARGS(text_clip(text_of(message), LONGEST_MESSAGE)));
    onnx_release_error(error);
    return status;
}

static struct status start(void) {
    struct {
        LIBRARY_POINTER(OrtGetApiBase)
        void (*throw_bad_alloc)(void); /* std::__throw_bad_alloc, from the runtime's libstdc++. */
    } library;
    struct status status =
        library_load(ONNXRUNTIME_SONAME, ONNXRUNTIME_PACKAGE,
                     LIBRARY_NAME(OrtGetApiBase) LIBRARY_NAME(_ZSt17__throw_bad_allocv), &library);
    if (status.code != RPC_OK)
        return status;
    if (!(ort = library.OrtGetApiBase()->GetApi(ONNX_API_VERSION)))
        return status_new(RPC_FAILED_PRECONDITION,
                          "ONNX Runtime %s is too old; install 1.%d or later",
                          library.OrtGetApiBase()->GetVersionString(), ONNX_API_VERSION);
    if (!onnx_no_memory && !(onnx_no_memory = ort->CreateStatus(ORT_FAIL, "std::bad_alloc")))
        return status_no_memory();
    /* Errors reach callers in statuses. The runtime's own log would let them flood ours. */
    OrtStatus *error = ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "fangate", &onnx_environment);
    if (!error)
        error = ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &onnx_cpu_memory);
    if (!error)
        error =
            ort->RegisterAllocator(onnx_environment, onnx_allocator_init(library.throw_bad_alloc));
    if (!error)
        division_install_handler();
    return onnx_status(error, RPC_FAILED_PRECONDITION);
}

const struct model_runtime *const model_runtime = &(const struct model_runtime){
    onnx_load, onnx_unload, onnx_describe, onnx_run_new, onnx_run, onnx_interrupt, onnx_run_free};

struct status model_runtime_open(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool has_started;
    pthread_mutex_lock(&lock);
    struct status status = has_started ? (struct status){0} : start();
    has_started = status.code == RPC_OK;
    pthread_mutex_unlock(&lock);
    return status;
}
