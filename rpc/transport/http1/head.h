/* Translates the heads that HTTP/1.1 peers send into the HTTP/2 form that the rest of the gateway
 * uses. */
#pragma once

#include "rpc/call/status.h"

/* A request line and its fields, as a client sent them. */
struct http1_request {
    struct text method, target;
    struct headers fields; /* With lower-case names. */
    bool is_tls, is_http10;
};

/* Fills `head`, leaving out what concerns only this connection. A failure is the status to refuse
 * the request with. */
MUST_USE struct status http1_read_request_head(const struct http1_request *request,
                                               struct headers *head);

/* The same for a backend's reply, or with an `http_status` of zero for its trailers. Returns what
 * is wrong with them, or NULL. */
MUST_USE const char *http1_read_reply_block(unsigned http_status, const struct headers *fields,
                                            struct headers *block);
