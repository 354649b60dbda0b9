/* Reads a ModelInferRequest, and turns it into an inference that owns its bytes. Any thread may use
 * these functions. */
#pragma once

#include "rpc/grpc/inference.h"

/* A request whose tensors are still in its message. */
struct infer_request {
    struct text message;
    struct text model_name, model_version, id;
    size_t input_count, output_count, raw_count;
    size_t copy_size; /* The bytes that infer_request_copy needs. */
};

/* Checks all that does not depend on the model. After a failure, `id` is still set if it can be. */
MUST_USE struct status infer_request_read(struct text message, struct infer_request *out);

/* The tensors of a request. Names end in NUL, and values have TENSOR_ALIGNMENT. */
struct infer_tensors {
    struct text id;
    struct infer_tensor *inputs;
    struct text *outputs; /* The names that the caller asked for. None means all. */
    size_t input_count, output_count;
};

/* `storage` has `copy_size` bytes, and is aligned for a pointer. The result points into it. */
struct infer_tensors infer_request_copy(const struct infer_request *request, void *storage);
