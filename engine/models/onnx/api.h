/* ONNX Runtime's C API, and its state for the whole process. Private to this folder. */
#pragma once

#include "engine/models/runtime.h"

#include <onnxruntime_c_api.h>

/* The oldest version that has every function used here. A library refuses a newer one than its own.
 */
enum { ONNX_API_VERSION = 18 };
_Static_assert(ORT_API_VERSION >= ONNX_API_VERSION, "install ONNX Runtime 1.18 or later");

/* These are set once, by model_runtime_open. */
extern const OrtApi *ort;
extern OrtEnv *onnx_environment;
extern OrtMemoryInfo *onnx_cpu_memory;
extern OrtStatus *onnx_no_memory; /* Free errors only with the functions below, which keep it. */

/* The runtime returns NULL, as for a success, if it has no memory for an error. So this makes
 * `call`, and returns an error if that leaves the pointer `result` NULL. */
#define ONNX_MAKE(result, call) onnx_require((call), &(result))
MUST_USE OrtStatus *onnx_require(OrtStatus *error, const void *address_of_result);

void onnx_release_error(OrtStatus *error);
/* Frees `error`, which is NULL for a success, and returns its message with `code`. */
struct status onnx_status(OrtStatus *error, enum rpc_code code);

ONNXTensorElementDataType onnx_from_datatype(const struct datatype *datatype);
/* Sets the tensor's datatype and shape. The datatype is NULL if the protocol cannot carry it. */
MUST_USE OrtStatus *onnx_read_type(const OrtTensorTypeAndShapeInfo *info, struct infer_tensor *out);

/* The members of struct model_runtime. */
struct status onnx_load(struct text file, const struct external_data *weights, const char *folder,
                        void **session);
void onnx_unload(void *session);
struct status onnx_describe(void *session, struct signature *out);
struct model_run *onnx_run_new(struct run_limits limits);
struct status onnx_run(struct model_run *run, void *session, const struct infer_tensor *inputs,
                       size_t input_count, struct infer_tensor *outputs, size_t output_count);
void onnx_interrupt(struct model_run *run);
void onnx_run_free(struct model_run *run);
