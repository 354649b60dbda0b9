/* Writes a request's head for an HTTP/1.1 backend.
 *
 * Clients reuse each other's connections, so no client may control where its request ends. The
 * gateway writes the framing fields itself, and validates every other part again here. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/request.h"

/* What the written head requires of the rest of the exchange. */
struct http1_request_options {
    bool is_chunked;
    uint64_t length; /* The body's length, unless it is chunked. */
    bool is_head, is_idempotent;
    bool is_closing; /* The connection must carry no other request. */
};

/* `timeout` is the grpc-timeout value, if any. `is_last` asks the server to close the connection
 * afterwards. On error, end the call with the returned status and do not send `out`. */
MUST_USE struct status http1_write_request_head(struct string *out, const struct request *request,
                                                struct text timeout, bool is_last,
                                                struct http1_request_options *options);
