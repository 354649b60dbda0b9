/* Converts a ModelInferResponse to the body of a reply. */
#include "rpc/codecs/inference/bodies.h"
#include "rpc/codecs/inference/values.h"

static bool is_wanted_as_bytes(struct text choices, struct text name) {
    struct wire_reader reader = {.rest = choices};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == ModelInferRequest_parameters ||
            text_equals(name, wire_find_bytes(field.bytes,
                                              ModelInferRequest_InferRequestedOutputTensor_name)))
            return true;
    return false;
}

struct output_reader {
    struct wire_reader tensors, values;
};

/* The reply is the gateway's own, so it is well formed. */
static bool next_output(struct output_reader *reader, struct infer_tensor *out) {
    struct text tensor;
    if (!wire_next_bytes(&reader->tensors, ModelInferResponse_outputs, &tensor))
        return false;
    CHECK(infer_tensor_read(tensor, out).code == RPC_OK &&
          wire_next_bytes(&reader->values, ModelInferResponse_raw_output_contents, &out->values));
    return true;
}

static void add_member(struct string *out, struct text start, struct text value) {
    output_text(out, start);
    string_add_json(out, value);
}

static void add_size(struct string *out, uint64_t size) {
    char digits[NUMBER_TEXT_SIZE];
    output_text(out, text_from_number(size, digits));
}

static bool add_output(struct json_error *error, const struct infer_tensor *output,
                       struct json_options options, struct string *out) {
    add_member(out, TEXT("{\"name\":"), output->name);
    add_member(out, TEXT(",\"datatype\":"), text_of(output->datatype->name));
    output_text(out, TEXT(",\"shape\":["));
    for (size_t i = 0; i < output->rank; i++) {
        output_text(out, i ? TEXT(",") : TEXT(""));
        add_size(out, (uint64_t)output->shape[i]);
    }
    if (is_wanted_as_bytes(options.parameters, output->name)) {
        output_text(out, TEXT("],\"parameters\":{\"binary_data_size\":"));
        add_size(out, output->values.length);
        output_text(out, TEXT("}}"));
        return true;
    }
    output_text(out, TEXT("],\"data\":"));
    bool is_written = values_to_json(error, output, options.max_size, out);
    output_byte(out, '}');
    return is_written;
}

struct status inference_reply_to_http(const struct proto_method *method, struct text input,
                                      struct json_options options, struct string *out) {
    const struct output_reader first = {{.rest = input}, {.rest = input}};
    struct text id = wire_find_bytes(input, ModelInferResponse_id);
    struct json_error error;
    json_error_init(&error, options.progress);
    size_t json_length = 0, count = 0;
    output_text(out, (struct text){(const char *)&json_length, sizeof json_length});
    add_member(out, TEXT("{\"model_name\":"),
               wire_find_bytes(input, ModelInferResponse_model_name));
    add_member(out, TEXT(",\"model_version\":"),
               wire_find_bytes(input, ModelInferResponse_model_version));
    if (id.length)
        add_member(out, TEXT(",\"id\":"), id);
    output_text(out, TEXT(",\"outputs\":["));
    struct infer_tensor output;
    for (struct output_reader reader = first; next_output(&reader, &output); count++) {
        output_text(out, count ? TEXT(",") : TEXT(""));
        if (!add_output(&error, &output, options, out)) {
            json_error_in_element(&error, count);
            json_error_in_field(&error, TEXT("outputs"));
            return json_error_take(&error, "the reply");
        }
    }
    output_text(out, TEXT("]}\n"));
    json_length = out->length - sizeof json_length;
    for (struct output_reader reader = first; next_output(&reader, &output) && !out->is_broken;) {
        if (!is_wanted_as_bytes(options.parameters, output.name))
            continue;
        memcpy(out->data, &json_length, sizeof json_length);
        output_text(out, output.values);
    }
    return (struct status){0};
}
