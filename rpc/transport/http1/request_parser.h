/* Parses a client's HTTP/1.1 requests with llhttp, into heads in HTTP/2 form and body bytes. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/call/status.h"
#include "rpc/transport/http1/fields.h"

struct http1_request_parser;

struct http1_head {
    struct headers fields;
    struct status refusal; /* If this is an error, the parser reads nothing more. */
    bool is_bodyless, is_http10, is_keep_alive;
};

struct http1_request_parser_ops {
    /* Takes `fields` and `refusal`. */
    void (*on_head)(struct http1_request_parser *parser, struct http1_head head);
    void (*on_body)(struct http1_request_parser *parser, struct slice data);
    /* Takes `trailers`, which are usually empty. */
    void (*on_end)(struct http1_request_parser *parser, struct headers trailers);
    /* Takes `error`. The body is malformed, and the parser reads nothing more. */
    void (*on_bad_body)(struct http1_request_parser *parser, struct status error);
};

/* Embedded by its owner. */
struct http1_request_parser {
    enum http1_request_parser_state {
        HTTP1_BETWEEN_REQUESTS,
        HTTP1_IN_HEAD,
        HTTP1_IN_BODY,
        HTTP1_BROKEN,
    } state;

    /* The rest is private. */
    const struct http1_request_parser_ops *ops;
    llhttp_t llhttp;
    struct chunk *input_chunk;
    struct http1_fields fields;
    bool is_tls;
};

void http1_request_parser_init(struct http1_request_parser *parser,
                               const struct http1_request_parser_ops *ops, size_t header_size,
                               bool is_tls);
void http1_request_parser_fini(struct http1_request_parser *parser);

/* Returns the number of bytes consumed. Stops at the end of each request. */
size_t http1_request_parser_read(struct http1_request_parser *parser, struct slice data);
