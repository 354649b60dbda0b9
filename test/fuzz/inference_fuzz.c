/* Fuzzes the inference protocol's requests. The first byte chooses gRPC, or HTTP with so many bytes
 * after the JSON. A request that is valid is echoed as JSON, which must read back the same. */
#include "engine/models/request.h"
#include "rpc/codecs/inference/bodies.h"
#include "rpc/codecs/inference/values.h"
#include "test/fuzz/support/fuzz.h"

#include <stdlib.h>

enum { MAX_SIZE = 1 << 20 };

void fuzz_set_up(void) {}

/* Frees the status. */
static bool is_accepted(struct status status) {
    return fuzz_succeeded(status,
                          status.code == RPC_UNIMPLEMENTED ? status.code : RPC_INVALID_ARGUMENT);
}

static void check_round_trip(const struct infer_tensor *tensor) {
    struct json_error error;
    struct string json = {0}, raw = {0};
    json_error_init(&error, NULL);
    if (values_to_json(&error, tensor, MAX_SIZE, &json)) {
        struct lexer lexer = {json.data, json.data + json.length, .error = &error};
        CHECK(values_from_json(&lexer, tensor, MAX_SIZE, &raw) && lexer.at == lexer.end);
        if (!strstr(json.data, "NaN")) /* JSON has only one. */
            CHECK_SAME(string_text(&raw), tensor->values);
        string_fini(&lexer.unescaped);
    } else {
        CHECK(tensor->datatype->kind == VALUE_BYTES);
    }
    status_fini(&error.status);
    string_fini(&json);
    string_fini(&raw);
}

static void echo(const struct infer_tensors *tensors, struct text choices) {
    struct string reply = {0}, body = {0};
    for (size_t i = 0; i < tensors->input_count; i++) {
        infer_tensor_write(&reply, ModelInferResponse_outputs, &tensors->inputs[i]);
        wire_add_bytes(&reply, ModelInferResponse_raw_output_contents, tensors->inputs[i].values);
    }
    struct json_options options = {.max_size = MAX_SIZE, .parameters = choices};
    if (is_accepted(inference_reply_to_http(NULL, string_text(&reply), options, &body)))
        CHECK(body.length > sizeof(size_t));
    string_fini(&reply);
    string_fini(&body);
}

static void read_message(struct text message) {
    struct infer_request request;
    if (!is_accepted(infer_request_read(message, &request)))
        return;
    void *storage = malloc(request.copy_size);
    CHECK(storage);
    struct infer_tensors tensors = infer_request_copy(&request, storage);
    CHECK(tensors.input_count == request.input_count &&
          tensors.output_count == request.output_count);
    for (size_t i = 0; i < tensors.input_count; i++) {
        const struct infer_tensor *input = &tensors.inputs[i];
        size_t size = input->datatype->size;
        CHECK(!size || input->values.length == infer_tensor_count(input, 0) * size);
        CHECK(input->name.data[input->name.length] == '\0');
        check_round_trip(input);
    }
    struct string choices = {0};
    inference_keep_choices(message, &choices);
    echo(&tensors, string_text(&choices));
    string_fini(&choices);
    free(storage);
}

void fuzz_one(struct text input) {
    uint8_t choice = fuzz_take_byte(&input);
    if (choice == UINT8_MAX) {
        read_message(input);
        return;
    }
    struct inference_endpoint endpoint = {.body = choice == 'i'   ? BODY_INDEX
                                                  : choice == 'p' ? BODY_PARAMETERS
                                                                  : BODY_INFER};
    struct inference_target target = {
        .endpoint = &endpoint, .json_length = choice < 'A' ? input.length - choice : SIZE_MAX};
    struct json_options options = {.max_size = MAX_SIZE,
                                   .parameters = {(const char *)&target, sizeof target}};
    struct string message = {0};
    if (is_accepted(inference_request_from_http(NULL, input, options, &message)) &&
        endpoint.body == BODY_INFER)
        read_message(string_text(&message));
    string_fini(&message);
}
