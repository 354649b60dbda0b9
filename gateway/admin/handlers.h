/* Handlers for the admin paths: /, /status, /metrics, /healthz and /readyz. */
#pragma once

#include "gateway/admin/status_report.h"
#include "rpc/call/call.h"
#include "rpc/call/request.h"

/* How the handlers read the server's state. The callbacks run inside admin_handler_open. */
struct admin_callbacks {
    bool (*is_ready)(void *argument);
    /* Fills a zeroed report, whose arena the caller frees. Returns false when memory runs out. */
    bool (*collect_report)(void *argument, struct status_report *report);
    void *argument;
};

/* Returns the call that answers `request`, as call_open_fn does. Control thread only. */
struct call *admin_handler_open(const struct admin_callbacks *callbacks, struct loop *loop,
                                const struct request *request, struct caller *caller);
