/* A call that the gateway answers itself, a message at a time. It stops taking requests while too
 * many of its replies are unread. The embedder's call_ops are RESPONDER_OPS and a `free`. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/grpc/stream.h"

struct responder;

/* All run from the task queue, so they may reply and end the call. */
struct responder_ops {
    void (*on_message)(struct responder *responder, struct text message);
    /* Every message of the request has been handled. */
    void (*on_end)(struct responder *responder);
    /* Optional, in place of on_message: the message as it came, which it may take. */
    void (*on_pieces)(struct responder *responder, struct buffer *message);
    /* Only after responder_stream. */
    void (*on_sent)(struct responder *responder);
};

struct responder {
    struct call call;

    /* The rest is private. */
    const struct responder_ops *ops;
    struct grpc_reader reader;
    struct buffer input;
    struct task work;
    size_t uncredited;
    struct text unsent;
    bool has_head, is_paused, is_streaming, has_reported_end;
};

void responder_init(struct responder *responder, const struct call_ops *call_ops,
                    const struct responder_ops *ops, struct loop *loop,
                    const struct request *request, size_t message_size, struct caller *caller);
void responder_fini(struct responder *responder);

/* Sends a message, and frees it. Not from inside one of the call's own operations. */
void responder_reply(struct responder *responder, struct string *message);

/* As responder_reply, for a message that goes on with `rest`. That is borrowed, and is sent only as
 * fast as it is read. on_sent fires when it has all gone and there is room for another message. */
void responder_stream(struct responder *responder, struct string *start, struct text rest);

/* While it is paused, no message is handed to its ops, and nor is the end. */
void responder_set_paused(struct responder *responder, bool is_paused);

void responder_send(struct call *call, struct slice data);
void responder_half_close(struct call *call);
void responder_credit(struct call *call, size_t length);

#define RESPONDER_OPS \
    .send = responder_send, .half_close = responder_half_close, .credit = responder_credit
