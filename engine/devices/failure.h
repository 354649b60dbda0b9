/* The errors that several parts of the engine return. */
#pragma once

#include "rpc/call/status.h"

static inline struct status failure_of_memory(size_t size) {
    return status_new(RPC_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes", size);
}

static inline struct status failure_of_thread(void) {
    return status_new(RPC_FAILED_PRECONDITION, "the engine cannot start a thread");
}
