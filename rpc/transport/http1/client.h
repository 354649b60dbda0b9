/* An HTTP/1.1 connection to a backend, which carries one call at a time.
 *
 * It is ready once TCP, and any TLS, is up. It is used again only after an exchange whose end both
 * sides must agree on; any other ending, a cancel included, closes it. */
#pragma once

#include "rpc/transport/client.h"
#include "rpc/transport/http1/reply_parser.h"
#include "rpc/transport/http1/request_writer.h"

extern const struct transport http1_transport;

struct http1_client {
    struct client_connection base;

    /* The rest is private. */
    struct client_settings settings;
    struct timer idleness;
    bool has_served;

    /* The exchange in progress. */
    struct http1_call *call;          /* Or NULL. */
    struct http1_request_terms terms; /* Its `length` counts down. */
    bool has_sent_all;
    size_t start_offset; /* Of the request, among the bytes that the socket transmits. */
    struct http1_reply_parser parser;
    size_t reply_uncredited;
};

struct http1_call {
    struct client_call base;

    /* The rest is private. */
    struct http1_client *client; /* NULL before it is opened, and once it has ended. */
    struct buffer output;
};

/* For the embedder's call_ops. */
void http1_call_send(struct call *call, struct slice data);
void http1_call_half_close(struct call *call);
void http1_call_credit(struct call *call, size_t length);
