/* Writes a reply's head, and its trailers, for an HTTP/1.1 client. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/headers.h"

/* How the client finds the end of a reply's body (RFC 9112 §6.3). */
enum http1_framing {
    HTTP1_NO_BODY,
    HTTP1_LENGTH,
    HTTP1_CHUNKED,
    HTTP1_UNTIL_CLOSE,
};

/* The facts, other than the head, that decide a reply's framing. */
struct http1_reply_options {
    bool is_to_head; /* The request's method was HEAD. */
    bool is_http10, is_closing;
    bool is_empty; /* Nothing follows the head. */
};

enum http1_framing http1_write_reply_head(struct string *out, const struct headers *head,
                                          struct http1_reply_options options);

/* Writes the last chunk and the trailers. */
void http1_write_trailers(struct string *out, const struct headers *trailers);
