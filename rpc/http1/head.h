/* Translates heads between HTTP/1.1 and the HTTP/2 form that the rest of the gateway uses. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/status.h"

/* A request line and its fields, as a client sent them. */
struct http1_request {
    struct text method, target;
    struct headers fields; /* With lower-case names. */
    bool is_tls, is_http10;
};

/* Fills `head`, leaving out what concerns only this connection. A failure is the status to refuse
 * the request with. */
MUST_USE struct status http1_read_head(const struct http1_request *request, struct headers *head);

/* How the end of a reply's body is shown. */
enum http1_framing {
    HTTP1_NO_BODY,
    HTTP1_LENGTH,
    HTTP1_CHUNKED,
    HTTP1_UNTIL_CLOSE,
};

/* What decides the form of a reply, besides its head. */
struct http1_reply_terms {
    bool is_to_head; /* The request's method was HEAD. */
    bool is_http10, is_closing;
    bool is_empty; /* Nothing follows the head. */
};

enum http1_framing http1_write_head(struct string *out, const struct headers *head,
                                    struct http1_reply_terms terms);

/* The last chunk, with trailers. */
void http1_write_trailers(struct string *out, const struct headers *trailers);
