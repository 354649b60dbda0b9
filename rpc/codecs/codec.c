#include "rpc/codecs/codec.h"

#include "rpc/call/metadata.h"
#include "rpc/codecs/cors.h"

/* The refused sender is not a gRPC client, whatever its content type, so it needs the HTTP status.
 * A gRPC reply can have a status other than 200 only if it is marked as relayed. */
struct status codec_refusal(const struct request *request, enum rpc_code code, uint16_t http_status,
                            const char *cause) {
    struct status status =
        status_new(code, "%.*s %s", TEXT_ARGS(request_quoted_path(request)), cause);
    status.http_status = http_status;
    if (request->is_grpc && request->codec) {
        struct headers head = {0};
        headers_add_number(&head, TEXT(":status"), http_status);
        headers_add(&head, TEXT("content-type"), TEXT("application/grpc"));
        grpc_add_status(&head, &status);
        status.trailers = head;
        status.is_relayed = true;
    }
    if (http_status == 405)
        headers_add(&status.trailers, TEXT("allow"), TEXT("POST"));
    return status;
}

struct message_layout codec_json_layout(const struct request *request) {
    return (struct message_layout){FRAMING_BODY, true, .encoding_header = "content-encoding"};
}

struct status codec_check(const struct request *request) {
    if (cors_forbids(request))
        return cors_refusal(request);
    struct status status =
        request->codec->check ? request->codec->check(request) : (struct status){0};
    if (status.code == RPC_OK && request->has_encoded_slash)
        return status_invalid("the path", request->path, "has an encoded slash");
    return status;
}

uint16_t codec_http_status(const struct codec *codec, const struct status *status) {
    uint16_t http_status = status->http_status;
    if (codec->fails_with_200)
        return http_status == 403 || http_status == 405 || http_status == 415 ? http_status : 200;
    return http_status ? http_status : (uint16_t)rpc_code_to_http(status->code);
}

struct response_end response_end_new(const struct request *request, struct status *status,
                                     bool has_head) {
    struct response_end end = {0};
    if (status->is_relayed)
        end.block = headers_take(&status->trailers);
    else
        request->codec->write_end(&end, request, status, has_head);
    if (!has_head && request->reply_edits)
        headers_edit(&end.block, request->reply_edits);
    if (!has_head && request->cors != CORS_OFF)
        cors_add_headers(&end.block, request);
    end.is_abort |= end.block.is_broken || end.body.is_broken;
    return end;
}

void response_end_fini(struct response_end *end) {
    headers_fini(&end->block);
    string_fini(&end->body);
}
