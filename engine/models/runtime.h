/* The interface to ONNX Runtime. onnx/ implements it, and no_runtime.c stands in for that folder in
 * a build without the runtime's header. Any thread may call these functions, and they may block. */
#pragma once

#include "engine/models/external_data.h"
#include "engine/models/signature.h"

/* Vectorised sums round differently by address, so all tensors are aligned alike. */
enum { TENSOR_ALIGNMENT = 64 };

/* The memory that one run may take for its tensors. `share` is its own. It may take more, up to
 * `total`, if other runs have not. */
struct run_limits {
    size_t share, total;
};

struct model_runtime {
    /* `file` is the contents of a .onnx file. The session copies what it needs of that and of
     * `weights`, and finds any other external data in `folder`. A model that the runtime refuses is
     * FAILED_PRECONDITION. */
    struct status (*load)(struct text file, const struct external_data *weights, const char *folder,
                          void **session);
    void (*unload)(void *session);
    /* Leaves out the outputs that the protocol cannot carry, and fails on such an input. */
    struct status (*describe)(void *session, struct signature *out);

    /* A run stays on the thread that made it, and starts no other. NULL when memory runs out. */
    struct model_run *(*run_new)(struct run_limits limits);
    /* Call it once. All names must end in NUL. It fills in the outputs, which have only names so
     * far, with values that last until run_free. An optional output that is absent gets no
     * datatype. */
    struct status (*run)(struct model_run *run, void *session, const struct infer_tensor *inputs,
                         size_t input_count, struct infer_tensor *outputs, size_t output_count);
    /* Makes the run fail before its next operator. Any thread may call it. It does not block. */
    void (*interrupt)(struct model_run *run);
    void (*run_free)(struct model_run *run);
};

/* Loads the library, unless it has been loaded already. A failure says what to install. */
MUST_USE struct status model_runtime_open(void);

/* Usable once model_runtime_open has succeeded. */
extern const struct model_runtime *const model_runtime;
