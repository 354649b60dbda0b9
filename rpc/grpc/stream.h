/* Sends, delivers and reads whole gRPC messages over the call interface. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/grpc/message.h"

/* Sends an uncompressed message, with its prefix. */
void grpc_send_message(struct call *call, struct slice message);

/* Delivers the head of an ordinary gRPC reply. */
void grpc_deliver_head(struct call *call);
/* Delivers the prefix of a message. The message's `length` bytes must be delivered next. */
void grpc_deliver_prefix(struct call *call, size_t length);

/* Reads `input` up to the end of one message, and returns true if `reader->message` is complete.
 * Invalid input ends `call`. Reads nothing once `call` has ended. */
MUST_USE bool grpc_read_message(struct grpc_reader *reader, struct slice *input, struct call *call);
/* Like grpc_read_message, and sets `message`, which is valid until `reader->message` is emptied. */
MUST_USE bool grpc_next_message(struct grpc_reader *reader, struct slice *input, struct call *call,
                                struct slice *message);

/* Reads a request that must have exactly one message. Zero it, then set up `reader`. */
struct unary_request {
    struct grpc_reader reader;
    bool is_whole;
};

/* For call_ops.send. Credits the bytes, and ends `call` on invalid input or a second message. */
void unary_request_add(struct unary_request *request, struct call *call, struct slice data);
/* For call_ops.half_close. Returns true if the message is complete, and otherwise ends `call`. */
MUST_USE bool unary_request_end(struct unary_request *request, struct call *call);
