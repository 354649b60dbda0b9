/* A base for calls that the gateway serves itself, one message at a time. It stops reading requests
 * while a window of replies is unread. The embedder's call_ops are SERVER_CALL_OPS and a `free`. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/grpc/stream.h"

struct server_call;

/* These callbacks run from the task queue, so they may reply and end the call. */
struct server_call_ops {
    void (*on_message)(struct server_call *server_call, struct text message);
    /* Every message of the request has been handled. */
    void (*on_end)(struct server_call *server_call);
    /* Optional, replaces on_message. `message` is not flattened, and its contents may be taken. */
    void (*on_pieces)(struct server_call *server_call, struct buffer *message);
    /* Needed only with server_call_stream. */
    void (*on_sent)(struct server_call *server_call);
};

struct server_call {
    struct call call;

    /* The rest is private. */
    const struct server_call_ops *ops;
    struct grpc_reader reader;
    struct buffer input;
    struct task work;
    size_t uncredited;
    struct text unsent;
    bool has_head, is_paused, is_streaming, has_reported_end;
};

void server_call_init(struct server_call *server_call, const struct call_ops *call_ops,
                      const struct server_call_ops *ops, struct loop *loop,
                      const struct request *request, size_t message_size, struct caller *caller);
void server_call_fini(struct server_call *server_call);

/* Sends `message` and frees it. Do not call this from inside one of the call's own call_ops. */
void server_call_reply(struct server_call *server_call, struct string *message);

/* Like server_call_reply, for a message of `start` followed by `rest`. Borrows `rest`, and sends it
 * as fast as the caller reads. on_sent fires once it is sent and another message has room. */
void server_call_stream(struct server_call *server_call, struct string *start, struct text rest);

/* While the call is paused, on_message, on_pieces and on_end do not fire. */
void server_call_set_paused(struct server_call *server_call, bool is_paused);

void server_call_send(struct call *call, struct slice data);
void server_call_half_close(struct call *call);
void server_call_credit(struct call *call, size_t length);

#define SERVER_CALL_OPS \
    .send = server_call_send, .half_close = server_call_half_close, .credit = server_call_credit
