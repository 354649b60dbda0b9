/* The inputs and outputs that a model takes and gives. A zeroed signature is empty. */
#pragma once

#include "rpc/grpc/inference.h"

struct tensor_spec {
    /* The signature owns the name, which ends in NUL. -1 in the shape stands for any size. A rank
     * of zero stands for any shape, because ONNX Runtime does not tell a scalar from an unknown
     * rank. */
    struct infer_tensor tensor;
    bool is_optional;
    unsigned format; /* A ModelInput.Format, which only clients use. */
};

struct spec_list {
    struct tensor_spec *at;
    size_t count;
};

struct signature {
    struct spec_list inputs, outputs;
};

void signature_fini(struct signature *signature);

/* Adds a copy of `spec`, with its own copy of the name. */
MUST_USE struct status spec_list_add(struct spec_list *list, const struct tensor_spec *spec);

/* Narrows a model's signature to what its config.pbtxt declares, or explains how they disagree. */
MUST_USE struct status signature_narrow(struct signature *signature,
                                        const struct signature *declared);

/* Whether every input and output may have any size in its first dimension. */
bool signature_takes_batches(const struct signature *signature);

/* Checks a request's inputs, and the names of the outputs that it asks for. A failure is
 * INVALID_ARGUMENT, and says what was expected. */
MUST_USE struct status signature_check(const struct signature *signature,
                                       const struct infer_tensor *inputs, size_t input_count,
                                       const struct text *outputs, size_t output_count);
