/* What the protocols that face clients have in common: how they are driven, where they get their
 * calls, and how a status becomes the end of a reply. */
#pragma once

#include "rpc/call.h"
#include "rpc/origin.h"

/* Turns requests into calls. */
struct service {
    /* Returns the call, not yet started. It may alter the request first. A refusal is a call that
     * has already ended; NULL means that memory ran out. */
    struct call *(*open)(struct service *service, struct request *request, struct caller *caller);
    struct witness *witness; /* For requests that get none from `open`; or NULL. */
    size_t header_size;      /* The largest head, counted as headers_size does. */
    uint32_t streams;        /* The most concurrent calls on one HTTP/2 connection. */
    int64_t handshake_timeout_ns, header_timeout_ns;
};

/* A protocol on one client's socket. It ends the connection through the socket, whose owner then
 * calls `free`. */
struct frontend {
    const struct frontend_ops *ops;
};

struct frontend_ops {
    /* Takes at least one byte from `data`. */
    void (*receive)(struct frontend *frontend, struct slice *data);
    /* Adds to the socket's output until there is no more, or the socket is full. */
    void (*produce)(struct frontend *frontend);
    /* Finishes the calls in flight, accepts no more, and closes. */
    void (*drain)(struct frontend *frontend);
    /* Cancels whatever is still in flight. */
    void (*free)(struct frontend *frontend);
};

/* Opens and starts the call for a head, or, with a failure in `refusal`, one that reports it. Takes
 * `head` and `refusal`, and initialises `request`. `*call` is set before the call starts, and is
 * NULL if memory ran out. */
void frontend_open(struct service *service, const struct origin *origin, struct caller *caller,
                   struct request *request, struct headers head, bool is_bodyless,
                   struct status refusal, struct call **call);

/* From the call's on_done, before anything is taken from `status`. */
void frontend_close(const struct request *request, const struct status *status);

struct status frontend_head_too_large(size_t header_size);

/* What is left to send once a call is done. */
struct ending {
    /* The head, with :status, if none has been sent. Otherwise the trailers, which may be none. */
    struct headers block;
    struct string body; /* Follows `block` when that is a head. */
    bool is_abort;      /* The protocol can only show this failure by breaking the reply off. */
};

/* Takes what it needs from `status`. */
struct ending ending_new(const struct request *request, struct status *status, bool has_head);
void ending_fini(struct ending *ending);
