/* Translates heads between HTTP/1.1 and the HTTP/2 form that the rest of the gateway uses. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/status.h"

/* Whether a field concerns only one connection. `connection_options` is the value of Connection. */
bool http1_is_hop_by_hop(struct text name, struct text connection_options);
/* Whether its name is a token, and its value has no control character. */
bool http1_is_legal_field(const struct header *field);
void http1_write_field(struct string *out, struct text name, struct text value);

/* A request line and its fields, as a client sent them. */
struct http1_request {
    struct text method, target;
    struct headers fields; /* With lower-case names. */
    bool is_tls, is_http10;
};

/* Fills `head`, leaving out what concerns only this connection. A failure is the status to refuse
 * the request with. */
MUST_USE struct status http1_read_head(const struct http1_request *request, struct headers *head);

/* The same for a backend's reply, or with an `http_status` of zero for its trailers. Returns what
 * is wrong with them, or NULL. */
MUST_USE const char *http1_read_reply_block(unsigned http_status, const struct headers *fields,
                                            struct headers *block);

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
