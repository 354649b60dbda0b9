#include "rpc/codecs/inference/target.h"

#include "rpc/codecs/codec.h"
#include "rpc/grpc/inference.h"

#define METHOD(name) .method = TEXT_INIT(INFERENCE_PREFIX name)

static const struct inference_endpoint endpoints[] = {
    {"/models/%#/infer", METHOD("ModelInfer"), .body = BODY_INFER},
    {"/health/live", METHOD("ServerLive"), .is_probe = true},
    {"/health/ready", METHOD("ServerReady"), .is_probe = true},
    {"", METHOD("ServerMetadata")},
    {"/models/stats", METHOD("ModelStatistics")},
    {"/models/%#", METHOD("ModelMetadata")},
    {"/models/%#/ready", METHOD("ModelReady"), .is_probe = true},
    {"/models/%#/config", METHOD("ModelConfig"), .reply_field = ModelConfigResponse_config},
    {"/models/%#/stats", METHOD("ModelStatistics")},
    {"/repository/index", METHOD("RepositoryIndex"), .body = BODY_INDEX,
     .reply_field = RepositoryIndexResponse_models},
    {"/repository/models/%/load", METHOD("RepositoryModelLoad"), .body = BODY_PARAMETERS},
    {"/repository/models/%/unload", METHOD("RepositoryModelUnload"), .body = BODY_PARAMETERS},
};

/* Decodes one segment. Returns false if it is empty or too long. */
static bool take_segment(struct text *rest, char *to, size_t capacity, size_t *length) {
    for (*length = 0; rest->length && rest->data[0] != '/'; ++*length) {
        if (*length == capacity)
            return false;
        to[*length] = text_take_unescaped(rest);
    }
    return *length > 0;
}

static bool take_prefix(struct text *rest, struct text prefix) {
    bool has_prefix = text_starts_with(*rest, prefix);
    *rest = text_after(*rest, has_prefix ? prefix.length : 0);
    return has_prefix;
}

static bool matches(const char *pattern, struct text rest, struct inference_target *target) {
    target->name_length = target->version_length = 0;
    for (bool fits = true; *pattern; pattern++) {
        if (*pattern == '%')
            fits = take_segment(&rest, target->name, sizeof target->name, &target->name_length);
        else if (*pattern != '#')
            fits = take_prefix(&rest, (struct text){pattern, 1});
        else if (take_prefix(&rest, TEXT("/versions/")))
            fits = take_segment(&rest, target->version, sizeof target->version,
                                &target->version_length);
        if (!fits)
            return false;
    }
    return rest.length == 0 || text_equals(rest, TEXT("/"));
}

static struct status read_headers(const struct request *request, struct inference_target *target) {
    struct text length = headers_find(&request->headers, TEXT(INFERENCE_LENGTH_HEADER));
    struct text coding = headers_find(&request->headers, TEXT("content-encoding"));
    uint64_t json_length = SIZE_MAX;
    if (length.data && !text_to_number(length, SIZE_MAX - 1, &json_length))
        return status_invalid("Inference-Header-Content-Length", length, "is not a number");
    target->json_length = json_length;
    target->is_compressed = text_has_token(TEXT("gzip,deflate"), coding);
    if (coding.length && !target->is_compressed &&
        !text_equals_ignoring_case(coding, TEXT("identity")))
        return codec_refusal(request, RPC_INVALID_ARGUMENT, 415,
                             "takes no Content-Encoding but gzip and deflate");
    return (struct status){0};
}

struct status inference_target_read(const struct request *request, struct inference_target *out) {
    struct text path = text_after(request->path, strlen(INFERENCE_HTTP_ROOT));
    out->endpoint = NULL;
    for (size_t i = 0; i < LENGTH(endpoints) && !out->endpoint; i++)
        if (matches(endpoints[i].pattern, path, out))
            out->endpoint = &endpoints[i];
    if (!out->endpoint)
        return codec_refusal(
            request, RPC_UNIMPLEMENTED, 404,
            "is not a path that the gateway serves, such as /v2/models/NAME/infer");
    bool is_get = out->endpoint->body == BODY_NONE;
    if (text_equals(request->method, is_get ? TEXT("GET") : TEXT("POST")))
        return read_headers(request, out);
    struct status status =
        codec_refusal(request, RPC_INVALID_ARGUMENT, 405, is_get ? "takes GET" : "takes POST");
    if (is_get) {
        headers_remove(&status.trailers, TEXT("allow"));
        headers_add(&status.trailers, TEXT("allow"), TEXT("GET"));
    }
    return status;
}
