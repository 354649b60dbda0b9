/* Handlers for the admin paths: /, /status, /metrics, /healthz, /readyz and /openapi.json. */
#pragma once

#include "gateway/admin/status_report.h"
#include "rpc/call/call.h"
#include "rpc/call/request.h"

struct snapshot;

/* How the handlers read the server's state. The callbacks run inside admin_handler_open. */
struct admin_callbacks {
    bool (*is_ready)(void *argument);
    /* Fills a zeroed report, whose arena the caller frees. Returns false when memory runs out. */
    bool (*collect_report)(void *argument, struct status_report *report);
    void *argument;
    struct snapshot *const *snapshot; /* Where the server keeps its active snapshot. */
};

/* Returns the call that answers `request`, as call_open_fn does. Control thread only. */
struct call *admin_handler_open(const struct admin_callbacks *callbacks, struct loop *loop,
                                const struct request *request, struct caller *caller);
