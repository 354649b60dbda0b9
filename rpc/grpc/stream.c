#include "rpc/grpc/stream.h"

#include "rpc/call/metadata.h"

void grpc_send_message(struct call *call, struct slice message) {
    uint8_t storage[GRPC_PREFIX_SIZE];
    call_send(call, grpc_prefix(message.length, false, storage));
    call_send(call, message);
}

void grpc_deliver_head(struct call *call) {
    call_deliver_head(call, &grpc_plain_head);
}

void grpc_deliver_prefix(struct call *call, size_t length) {
    uint8_t storage[GRPC_PREFIX_SIZE];
    call_deliver_data(call, grpc_prefix(length, false, storage));
}

bool grpc_read_message(struct grpc_reader *reader, struct slice *input, struct call *call) {
    struct status failure;
    enum grpc_read result =
        call_has_ended(call) ? GRPC_READ_MORE : grpc_reader_read(reader, input, &failure);
    if (result == GRPC_READ_FAILED)
        call_end(call, failure);
    return result == GRPC_READ_MESSAGE;
}

bool grpc_next_message(struct grpc_reader *reader, struct slice *input, struct call *call,
                       struct slice *message) {
    if (!grpc_read_message(reader, input, call))
        return false;
    if (!buffer_flatten(&reader->message, message))
        call_fail_no_memory(call);
    return !call_has_ended(call);
}

void unary_request_add(struct unary_request *request, struct call *call, struct slice data) {
    call_deliver_credit(call, data.length);
    request->is_whole = request->is_whole || grpc_read_message(&request->reader, &data, call);
    if (request->is_whole && data.length)
        call_fail(call, RPC_UNIMPLEMENTED, "a fan-out takes one request message, and got a second");
}

bool unary_request_end(struct unary_request *request, struct call *call) {
    if (grpc_reader_is_in_message(&request->reader))
        call_fail(call, RPC_INTERNAL, "the request ended in mid-message");
    else if (!request->is_whole)
        call_fail(call, RPC_UNIMPLEMENTED, "a fan-out takes one request message, and got none");
    return !call_has_ended(call);
}
