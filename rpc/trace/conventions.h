/* Writes spans with the names and attributes of OpenTelemetry's semantic conventions, for gRPC and
 * for HTTP. Use these on the span's loop. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/trace/span.h"

/* What a server span or a client span says about its call. */
struct call_summary {
    bool is_rpc;
    struct text method, path; /* HTTP's. */
    struct text authority;    /* The server that was called. */
    struct text route;        /* Only in a server span, and then optional. */
    enum rpc_code code;       /* As the call ended, whatever `http_status` is. */
    struct text message;
    unsigned http_status; /* Zero if there was no reply. */
};

/* Like span_write_begin, for a call that ends now. The caller adds its attributes, and finishes. */
MUST_USE bool span_write_call(struct span_writer *writer, const struct span *span,
                              const struct call_summary *call);

/* Records a wait for a slot at `upstream`. Does nothing if `parent` is NULL. */
void trace_wait(const struct span *parent, int64_t from_ns, int64_t until_ns, const char *upstream);
