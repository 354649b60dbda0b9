/* The interface that the HTTP/1.1 and HTTP/2 servers implement towards clients, and `exchange`,
 * their shared state for one request. Every object belongs to the socket's loop. */
#pragma once

#include "rpc/call/usage.h"
#include "rpc/codecs/codec.h"
#include "rpc/transport/downstream_info.h"

/* Turns requests into calls. */
struct service {
    /* Follows the contract of call_open_fn. */
    struct call *(*open)(struct service *service, struct request *request, struct caller *caller);
    struct request_observer *observer; /* The default for request->observer. May be NULL. */
    size_t header_size;                /* The largest head, as measured by headers_size. */
    uint32_t streams;                  /* The most concurrent calls on one HTTP/2 connection. */
    int64_t handshake_timeout_ns, header_timeout_ns;
    int64_t idle_timeout_ns, connection_age_ns; /* Zero means no limit. */
};

/* The server side of one client connection. To end the connection, it closes the socket, whose
 * owner then calls `free`. */
struct frontend {
    const struct frontend_ops *ops;
    struct service *service;
    struct downstream_info downstream;
    struct client_usage usage;
};

struct frontend_ops {
    /* Consumes at least one byte of `data`, unless it ends the connection. */
    void (*receive)(struct frontend *frontend, struct slice *data);
    /* Moves pending output to the socket, until none is left or the socket is full. */
    void (*produce)(struct frontend *frontend);
    /* Finishes the calls in flight, accepts no more, and closes. */
    void (*drain)(struct frontend *frontend);
    /* Optional. Writes a final message, such as GOAWAY, just before the socket is closed. */
    void (*before_close)(struct frontend *frontend);
    /* Cancels the calls in flight, and frees the front end. */
    void (*free)(struct frontend *frontend);
};

/* Returns false when memory runs out. Call frontend_fini in either case. */
MUST_USE bool frontend_init(struct frontend *frontend, const struct frontend_ops *ops,
                            struct socket *socket, struct service *service);
void frontend_fini(struct frontend *frontend);

/* One request and its reply, in any protocol. The embedder sets `caller`. */
struct exchange {
    struct caller caller;
    struct call *call; /* NULL once the call is done, or if memory ran out. */
    struct request request;
    struct call_usage usage;
    bool is_over_budget; /* The request was refused for lack of budget, but still uses memory. */

    /* The rest is private. */
    struct headers trailers; /* The request's. */
    bool is_grpc_reply;
    struct grpc_framing reply_framing;
    struct buffer partial; /* The start of a small reply message that is not yet complete. */
};

/* Opens and starts the call for `head`. If `refusal` is an error, the call ends with that status.
 * Takes `head` and `refusal`. Passes `evict` to usage_init. */
void exchange_open(struct exchange *exchange, struct frontend *frontend, struct headers head,
                   bool is_bodyless, struct status refusal,
                   void (*evict)(struct call_usage *usage, struct status status));

/* Forwards part of the request body. Returns false, and does nothing, if the call has ended. */
bool exchange_send(struct exchange *exchange, struct slice data);
/* Takes `trailers`, and drops fields that only a head may have. Call it before the half-close. */
void exchange_set_trailers(struct exchange *exchange, struct headers trailers);
void exchange_half_close(struct exchange *exchange);

/* Call this from on_head. */
void exchange_note_head(struct exchange *exchange, const struct headers *head);

/* Call this from on_data. Adds to `out` the bytes that may go to the client now. A small gRPC
 * message is held until it is complete, because clients report any failure in mid-message as
 * INTERNAL. Returns false when memory or the budget runs out. */
MUST_USE bool exchange_relay(struct exchange *exchange, struct slice data, struct buffer *out);

/* Call this from on_done, before taking anything from `status`. It may change `status`. */
void exchange_close(struct exchange *exchange, struct status *status);

/* Call this after on_done, once the reply is sent. Accepts a zeroed exchange. To call it again
 * before another exchange_open, first zero `request`. */
void exchange_fini(struct exchange *exchange);

struct status frontend_head_too_large(size_t header_size);
