#include "engine/models/runtime.h"

#ifndef ONNXRUNTIME_SONAME
const struct model_runtime *const model_runtime = NULL;

struct status model_runtime_open(void) {
    return status_new(
        RPC_FAILED_PRECONDITION,
        "this fangate was built without ONNX Runtime. Install Debian's package "
        "libonnxruntime-dev, or micromamba for conda-forge's onnxruntime-cpp, and run "
        "./build.sh again; or run ONNXRUNTIME=FOLDER ./build.sh, where FOLDER has the "
        "runtime's include/ and lib/");
}
#endif
