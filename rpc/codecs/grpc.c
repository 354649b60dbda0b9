/* gRPC callers, whose bytes pass through unchanged. */
#include "rpc/call/metadata.h"
#include "rpc/codecs/codec.h"

static bool matches(const struct request *request) {
    return request->is_grpc;
}

static struct message_layout layout(const struct request *request) {
    struct text subtype = headers_find(&request->headers, TEXT("content-type"));
    subtype = text_split(&subtype, ';');
    text_split(&subtype, '+');
    bool is_protobuf = !subtype.data || text_equals(subtype, TEXT("proto"));
    return (struct message_layout){FRAMING_PREFIX, !is_protobuf,
                                   .encoding_header = "grpc-encoding"};
}

static struct status check(const struct request *request) {
    if (text_equals(request->method, TEXT("POST")))
        return (struct status){0};
    return codec_refusal(request, RPC_INVALID_ARGUMENT, 405, "takes gRPC, or a POST of JSON");
}

static void write_end(struct response_end *end, const struct request *request,
                      const struct status *status, bool has_head) {
    bool has_metadata = status->message || status->trailers.count || status->trailers.is_broken;
    if (has_head && status->code == RPC_OK && !has_metadata) {
        end->block = grpc_plain_success;
        return;
    }
    if (!has_head)
        headers_add_all(&end->block, &grpc_plain_head);
    grpc_add_status(&end->block, status);
    headers_add_all(&end->block, &status->trailers);
}

const struct codec grpc_codec = {
    .matches = matches, .layout = layout, .check = check, .write_end = write_end};
