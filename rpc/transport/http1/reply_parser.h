/* Parses a backend's HTTP/1.1 reply with llhttp, into header blocks in HTTP/2 form and body bytes.
 * Interim (1xx) replies are dropped. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/transport/http1/fields.h"

struct http1_reply_parser;

/* These callbacks must not call the parser's init or fini. */
struct http1_reply_parser_ops {
    /* May take `head`. Not called for a reply without a body, whose head is in `last_block`. */
    void (*on_head)(struct http1_reply_parser *parser, struct headers *head);
    void (*on_body)(struct http1_reply_parser *parser, struct slice data);
};

/* Embedded by its owner. http1_reply_parser_fini accepts a zeroed parser. */
struct http1_reply_parser {
    enum http1_reply_state {
        HTTP1_REPLY_NOT_STARTED,
        HTTP1_REPLY_IN_HEAD,
        HTTP1_REPLY_IN_BODY,
        HTTP1_REPLY_UNTIL_CLOSE, /* In a body that ends when the connection closes. */
        HTTP1_REPLY_COMPLETE,
        HTTP1_REPLY_TOO_LARGE, /* The head or the trailers exceed `header_size`. */
        HTTP1_REPLY_BROKEN,
    } state;
    /* When COMPLETE: the trailers, which may be empty, or the head if there was no body. */
    struct headers last_block;
    bool is_keep_alive; /* Valid when COMPLETE. */
    const char *error;  /* A string literal. Valid when BROKEN. */

    /* The rest is private. */
    const struct http1_reply_parser_ops *ops;
    llhttp_t llhttp;
    struct chunk *input_chunk;
    struct http1_fields fields;
    bool is_to_head;
};

/* Prepares to parse one reply. `is_to_head` is true if the request's method was HEAD. */
void http1_reply_parser_init(struct http1_reply_parser *parser,
                             const struct http1_reply_parser_ops *ops, size_t header_size,
                             bool is_to_head);
void http1_reply_parser_fini(struct http1_reply_parser *parser);

/* Consumes `data` up to the end of the reply. Do not call it once COMPLETE, or after an error. */
void http1_reply_parser_read(struct http1_reply_parser *parser, struct slice *data);
