/* One failure often ends many things: a name, the jobs that need it, an executor's later steps. */
#pragma once

#include "rpc/status.h"

/* The same code and message, with no trailers. */
static inline struct status failure_copy(const struct status *status) {
    return status->message ? status_new(status->code, "%s", status->message)
                           : (struct status){.code = status->code};
}

static inline struct status failure_of_memory(size_t size) {
    return status_new(RPC_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes", size);
}

static inline struct status failure_of_thread(void) {
    return status_new(RPC_FAILED_PRECONDITION, "the engine cannot start a thread");
}
