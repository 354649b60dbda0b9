/* Reads a backend's HTTP/1.1 reply with llhttp, as blocks in HTTP/2's form and body bytes. Interim
 * (1xx) replies are dropped. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/transport/http1/fields.h"

struct http1_reply_parser;

/* Neither may finish or restart the parser. */
struct http1_reply_parser_ops {
    /* May take `head`. It does not come for a reply that has no body: see `last_block`. */
    void (*on_head)(struct http1_reply_parser *parser, struct headers *head);
    void (*on_body)(struct http1_reply_parser *parser, struct slice data);
};

/* Embedded by its owner. A zeroed one may be finished. */
struct http1_reply_parser {
    enum http1_reply_state {
        HTTP1_REPLY_AWAITED, /* Not one byte has come. */
        HTTP1_REPLY_IN_HEAD,
        HTTP1_REPLY_IN_BODY,
        HTTP1_REPLY_UNTIL_CLOSE, /* In a body that only the end of the connection ends. */
        HTTP1_REPLY_WHOLE,
        HTTP1_REPLY_TOO_LARGE, /* Its head or its trailers. */
        HTTP1_REPLY_BROKEN,
    } state;
    /* Once it is whole: the trailers, which may be none; or the head, if there was no body. */
    struct headers last_block;
    bool is_keep_alive; /* Once it is whole. */
    const char *fault;  /* Once it is broken. A string literal. */

    /* The rest is private. */
    const struct http1_reply_parser_ops *ops;
    llhttp_t llhttp;
    struct chunk *input_chunk;
    struct http1_fields fields;
    bool is_to_head;
};

/* For one reply. `is_to_head` says that the request's method was HEAD. */
void http1_reply_parser_init(struct http1_reply_parser *parser,
                             const struct http1_reply_parser_ops *ops, size_t header_size,
                             bool is_to_head);
void http1_reply_parser_fini(struct http1_reply_parser *parser);

/* Takes all of `data`, or as much as completes the reply. Not once it is whole, or has failed. */
void http1_reply_parser_read(struct http1_reply_parser *parser, struct slice *data);
