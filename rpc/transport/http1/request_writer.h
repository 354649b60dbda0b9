/* Writes a request's head for an HTTP/1.1 backend.
 *
 * Callers share the connection, one after another, so nothing that one of them sent may decide
 * where its request ends: the framing fields are always the gateway's own, and every other part is
 * checked here, whatever checked it before. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/request.h"

/* What the head commits the rest of the exchange to. */
struct http1_request_terms {
    bool is_chunked;
    uint64_t length; /* Of the body, unless it is chunked. */
    bool is_head, is_idempotent;
    bool is_closing; /* The connection must carry no other request. */
};

/* `timeout` is the value for grpc-timeout, or absent. `is_last` asks the server to close the
 * connection afterwards. A failure is the status to end the call with, and `out` must then not be
 * sent. */
MUST_USE struct status http1_write_request_head(struct string *out, const struct request *request,
                                                struct text timeout, bool is_last,
                                                struct http1_request_terms *terms);
