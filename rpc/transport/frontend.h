/* What the protocols that face clients have in common: how they are driven, where they get their
 * calls, and how a status becomes the end of a reply. */
#pragma once

#include "rpc/call/usage.h"
#include "rpc/codecs/codec.h"
#include "rpc/transport/downstream_info.h"

/* Turns requests into calls. */
struct service {
    /* Returns the call, not yet started. It may alter the request first. A refusal is a call that
     * has already ended; NULL means that memory ran out. */
    struct call *(*open)(struct service *service, struct request *request, struct caller *caller);
    struct request_observer *observer; /* For requests that get none from `open`; or NULL. */
    size_t header_size;                /* The largest head, counted as headers_size does. */
    uint32_t streams;                  /* The most concurrent calls on one HTTP/2 connection. */
    int64_t handshake_timeout_ns, header_timeout_ns;
    int64_t idle_timeout_ns, connection_age_ns; /* Zero for none. */
};

/* A protocol on one client's socket. It ends the connection through the socket, whose owner then
 * calls `free`. */
struct frontend {
    const struct frontend_ops *ops;
    struct service *service;
    struct downstream_info downstream;
    struct client_usage usage;
};

struct frontend_ops {
    /* Takes at least one byte from `data`, unless it ends the connection. */
    void (*receive)(struct frontend *frontend, struct slice *data);
    /* Adds to the socket's output until there is no more, or the socket is full. */
    void (*produce)(struct frontend *frontend);
    /* Finishes the calls in flight, accepts no more, and closes. */
    void (*drain)(struct frontend *frontend);
    /* Optional. Adds the protocol's last words to the output, just before the socket is closed. */
    void (*abandon)(struct frontend *frontend);
    /* Cancels whatever is still in flight. */
    void (*free)(struct frontend *frontend);
};

/* False when memory runs out. It must be finished in either case. */
MUST_USE bool frontend_init(struct frontend *frontend, const struct frontend_ops *ops,
                            struct socket *socket, struct service *service);
void frontend_fini(struct frontend *frontend);

/* One request and its reply, whatever the protocol. Its embedder sets `caller`. */
struct exchange {
    struct caller caller;
    struct call *call; /* NULL once it is done, or if memory ran out. */
    struct request request;
    struct call_usage usage;
    bool is_over_budget; /* It was refused for that, and so is held beyond the limit. */

    /* The rest is private. */
    struct headers trailers; /* The request's. */
    bool is_grpc_reply;
    struct grpc_framing reply_framing;
    struct buffer unfinished; /* The start of a small reply message. */
};

/* Opens and starts the call for a head, or, with a failure in `refusal`, one that reports it. Takes
 * `head` and `refusal`. `evict` is as for usage_init. */
void exchange_open(struct exchange *exchange, struct frontend *frontend, struct headers head,
                   bool is_bodyless, struct status refusal,
                   void (*evict)(struct call_usage *usage, struct status status));

/* Passes on a piece of the request's body. False, with nothing done, if the call has ended. */
bool exchange_send(struct exchange *exchange, struct slice data);
/* Before the half-close. Takes `trailers`, and drops the fields that only a head may have. */
void exchange_set_trailers(struct exchange *exchange, struct headers trailers);
void exchange_half_close(struct exchange *exchange);

/* From the call's on_head. */
void exchange_note_head(struct exchange *exchange, const struct headers *head);

/* From the call's on_data: adds to `out` what may go to the client now. A small gRPC message is
 * held back until it is whole, since clients report a failure in mid-message as INTERNAL, whatever
 * the status. False when memory or the budget runs out. */
MUST_USE bool exchange_relay(struct exchange *exchange, struct slice data, struct buffer *out);

/* From the call's on_done, before anything is taken from `status`. It may amend that. */
void exchange_close(struct exchange *exchange, struct status *status);

/* Once the call is done and the reply has gone. Accepts a zeroed one, and leaves it as new. */
void exchange_fini(struct exchange *exchange);

struct status frontend_head_too_large(size_t header_size);
