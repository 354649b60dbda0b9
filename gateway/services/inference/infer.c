/* ModelInfer and ModelStreamInfer. */
#include "engine/models/infer.h"
#include "gateway/services/inference/call.h"

enum { LONGEST_KEPT_ID = 4096 }; /* The id of a request in a stream is kept outside the budget. */

/* An unknown model outranks a bad tensor, since it is the likelier mistake. */
static void read_request(struct inference_call *call, struct infer_request *request) {
    struct status invalid = infer_request_read(call->call.message, request);
    if (invalid.code == RPC_OK || request->model_name.length)
        call->failure = repository_find(call->models, request->model_name, request->model_version,
                                        &call->range);
    if (call->failure.code == RPC_OK)
        call->failure = status_take(&invalid);
    status_fini(&invalid);
    if (call->failure.code == RPC_OK && inference_call_add_job(call))
        infer_describe_job(call->job, call->range.at[0], request, call->call.message_size);
}

static void read_unary(struct inference_call *call) {
    struct infer_request request;
    read_request(call, &request);
}

const struct inference_method model_infer_method = {.read = read_unary, .infers = true};

static void read_streamed(struct inference_call *call) {
    struct infer_request request;
    read_request(call, &request);
    if (request.id.length)
        string_add(&call->id, text_clip(request.id, LONGEST_KEPT_ID));
}

static void write_streamed(struct inference_call *call) {
    struct string *reply = &call->reply;
    if (call->failure.code == RPC_OK) {
        wire_add_length(reply, ModelStreamInferResponse_infer_response,
                        job_result(call->job).length);
        return;
    }
    /* A protobuf string must be UTF-8, and the runtime's message may quote any bytes. */
    struct text message = status_message(&call->failure);
    message.length = text_utf8_length(message);
    wire_add_bytes(reply, ModelStreamInferResponse_error_message,
                   message.length ? message : text_of(rpc_code_name(call->failure.code)));
    size_t mark = wire_begin(reply, ModelStreamInferResponse_infer_response);
    wire_add_bytes(reply, ModelInferResponse_id, string_text(&call->id));
    wire_end(reply, mark);
}

const struct inference_method model_stream_infer_method = {
    .read = read_streamed, .write = write_streamed, .is_stream = true, .infers = true};
