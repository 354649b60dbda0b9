/* Converts the body of a request. */
#include "rpc/codecs/inference/bodies.h"
#include "rpc/codecs/inference/values.h"
#include "rpc/grpc/message.h"
#include "rpc/protobuf/field_numbers.h"

enum { LONGEST_NAME = 1024, MAX_PARAMETERS = 64 };

enum choice { CHOICE_UNSET, CHOICE_JSON, CHOICE_BINARY };

struct body {
    struct lexer lexer;
    struct json_error error;
    struct text binary; /* The bytes after the JSON that no input has taken yet. */
    struct string *out;
    size_t max_size;

    enum choice default_choice;
    const char *outputs; /* Where the list of outputs starts. It is read last. */

    /* The input or output that is being read. */
    struct infer_tensor tensor;
    struct string name;
    const char *data; /* Where its data starts, if that came before its datatype or shape. */
    bool has_shape, has_values;
    size_t binary_size;
    enum choice choice;
};

/* A row of an object's table, which ends with a row that has no name. */
struct member {
    const char *name;
    bool (*read)(struct body *body);
};

/* JSON's structure. Each function returns false after setting the error. */

/* Calls `read` for each entry, whose key is absent in an array. `null` counts as empty. */
static bool read_entries(struct body *body, char opener, size_t limit,
                         bool (*read)(struct body *body, struct text key, void *argument),
                         void *argument) {
    struct lexer *lexer = &body->lexer;
    bool is_object = opener == '{';
    if (lexer_take_word(lexer, TEXT("null")))
        return true;
    if (!lexer_expect(lexer, opener, is_object ? "an object" : "an array"))
        return false;
    for (size_t count = 0; !lexer_take(lexer, is_object ? '}' : ']'); count++) {
        char storage[JSON_MAX_QUOTE]; /* The lexer reuses its own for the value. */
        struct text key = {0};
        if (count == limit)
            return JSON_FAIL(&body->error, "there are more than %zu entries", limit);
        if ((count && !lexer_expect(lexer, ',', is_object ? "a comma or }" : "a comma or ]")) ||
            (is_object && (!lexer_string(lexer, "a member's name", &key) ||
                           !lexer_expect(lexer, ':', "a colon"))))
            return false;
        key = text_clip(key, sizeof storage);
        if (is_object)
            key.data = memcpy(storage, key.data, key.length);
        if (!read(body, key, argument) ||
            !json_check_output(&body->error, body->out, body->out->length, body->max_size)) {
            if (is_object)
                json_error_in_field(&body->error, key);
            else
                json_error_in_element(&body->error, count);
            return false;
        }
    }
    return true;
}

static bool skip_entry(struct body *body, struct text key, void *depth) {
    struct lexer *lexer = &body->lexer;
    char next = lexer_peek(lexer);
    size_t inner_depth = *(size_t *)depth + 1;
    if (next == '{' || next == '[')
        return inner_depth > WIRE_MAX_DEPTH
                   ? JSON_FAIL_TOO_DEEP(&body->error)
                   : read_entries(body, next, SIZE_MAX, skip_entry, &inner_depth);
    if (next == '"')
        return lexer_string(lexer, "a string", &key);
    for (struct text words = TEXT("true false null NaN Infinity -Infinity");
         words.data && (next < '0' || next > '9');)
        if (lexer_take_word(lexer, text_split(&words, ' ')))
            return true;
    return lexer_number(lexer, "a value", &(struct decimal){0});
}

static bool skip(struct body *body) {
    return skip_entry(body, (struct text){0}, &(size_t){0});
}

/* Reads a value that was skipped earlier, and comes back. */
static bool read_at(struct body *body, const char *start, const char *name,
                    bool (*read)(struct body *body)) {
    const char *end = body->lexer.at;
    body->lexer.at = start;
    if (!read(body)) {
        json_error_in_field(&body->error, text_of(name));
        return false;
    }
    body->lexer.at = end;
    return true;
}

struct object_state {
    const struct member *members;
    unsigned seen;
};

static bool read_member(struct body *body, struct text key, void *argument) {
    struct object_state *object = argument;
    char names[100] = "", *end = names;
    for (unsigned row = 0; object->members[row].name; row++) {
        if (!text_equals(key, text_of(object->members[row].name)))
            continue;
        if (object->seen >> row & 1)
            return JSON_FAIL(&body->error, "it is given twice");
        object->seen |= 1U << row;
        return lexer_take_word(&body->lexer, TEXT("null")) || object->members[row].read(body);
    }
    for (const struct member *member = object->members; member->name; member++)
        end = stpcpy(stpcpy(end, end == names ? "" : ", "), member->name);
    return JSON_FAIL(&body->error, "there is no such member; there are %s", names);
}

static bool read_object(struct body *body, const struct member *members) {
    return read_entries(body, '{', SIZE_MAX, read_member,
                        &(struct object_state){.members = members});
}

static bool read_boolean(struct body *body, bool *value) {
    return (*value = lexer_take_word(&body->lexer, TEXT("true"))) ||
           lexer_take_word(&body->lexer, TEXT("false")) ||
           lexer_fail_expecting(&body->lexer, "true or false");
}

static bool read_size(struct body *body, size_t *size) {
    struct decimal decimal;
    uint64_t magnitude;
    if (!lexer_number(&body->lexer, "a size", &decimal))
        return false;
    if (decimal.is_negative || !decimal_is_whole(&decimal) ||
        !decimal_to_magnitude(&decimal, &magnitude) || magnitude > INT64_MAX)
        return JSON_FAIL(&body->error, "%.*s%s is not a size",
                         JSON_QUOTE(lexer_token(&body->lexer)));
    *size = magnitude;
    return true;
}

static bool adopt(struct body *body, struct status status) {
    body->error.status = status;
    return status.code == RPC_OK;
}

/* Parameters. The service looks only at their keys. */

static void add_parameter(struct string *out, uint32_t number, struct text key) {
    size_t mark = wire_begin(out, number);
    wire_add_bytes(out, ENTRY_KEY, key);
    wire_end(out, mark);
}

static bool read_choice(struct body *body, enum choice *choice) {
    bool is_binary;
    bool is_valid = read_boolean(body, &is_binary);
    *choice = is_binary ? CHOICE_BINARY : CHOICE_JSON;
    return is_valid;
}

static bool read_request_parameter(struct body *body, struct text key, void *unused) {
    return text_equals(key, TEXT("binary_data_output")) ? read_choice(body, &body->default_choice)
                                                        : skip(body);
}

static bool read_tensor_parameter(struct body *body, struct text key, void *unused) {
    if (text_equals(key, TEXT("binary_data")))
        return read_choice(body, &body->choice);
    if (text_equals(key, TEXT("binary_data_size")))
        return read_size(body, &body->binary_size);
    return adopt(body, infer_check_parameter(key)) && skip(body);
}

static bool read_request_parameters(struct body *body) {
    return read_entries(body, '{', MAX_PARAMETERS, read_request_parameter, NULL);
}

static bool read_tensor_parameters(struct body *body) {
    return read_entries(body, '{', MAX_PARAMETERS, read_tensor_parameter, NULL);
}

/* Inputs. */

static bool read_name(struct body *body) {
    struct text name;
    if (!lexer_string(&body->lexer, "a string", &name))
        return false;
    if (name.length > LONGEST_NAME)
        return JSON_FAIL(&body->error, "a name has at most %d bytes", LONGEST_NAME);
    string_add(&body->name, name);
    body->tensor.name = string_text(&body->name);
    return !body->name.is_broken || JSON_FAIL_NO_MEMORY(&body->error);
}

static bool read_datatype(struct body *body) {
    struct text name;
    return lexer_string(&body->lexer, "a string", &name) &&
           adopt(body, datatype_find(name, &body->tensor.datatype));
}

static bool read_dimension(struct body *body, struct text key, void *unused) {
    size_t size;
    return read_size(body, &size) &&
           adopt(body, infer_tensor_add_dimension(&body->tensor, (int64_t)size));
}

static bool read_shape(struct body *body) {
    body->has_shape = true;
    return read_entries(body, '[', SIZE_MAX, read_dimension, NULL);
}

static bool read_data(struct body *body) {
    body->has_values = true;
    if (!body->tensor.datatype || !body->has_shape) {
        body->data = body->lexer.at;
        return skip(body);
    }
    size_t mark = wire_begin(body->out, ModelInferRequest_raw_input_contents);
    if (!values_from_json(&body->lexer, &body->tensor, body->max_size, body->out))
        return false;
    wire_end(body->out, mark);
    return true;
}

static bool take_binary(struct body *body) {
    if (body->binary_size > body->binary.length)
        return JSON_FAIL(&body->error,
                         "binary_data_size is %zu, but %zu bytes are left after the JSON; check "
                         "Inference-Header-Content-Length",
                         body->binary_size, body->binary.length);
    wire_add_bytes(body->out, ModelInferRequest_raw_input_contents,
                   (struct text){body->binary.data, body->binary_size});
    body->binary = text_after(body->binary, body->binary_size);
    return true;
}

static bool read_tensor(struct body *body, const struct member *members) {
    output_rewind(&body->name, 0);
    body->tensor = (struct infer_tensor){0};
    body->data = NULL;
    body->has_shape = body->has_values = false;
    body->binary_size = SIZE_MAX;
    body->choice = body->default_choice;
    return read_object(body, members) &&
           (body->tensor.name.data || JSON_FAIL(&body->error, "it needs a name"));
}

static bool read_input(struct body *body, struct text key, void *unused) {
    static const struct member members[] = {{"name", read_name},
                                            {"datatype", read_datatype},
                                            {"shape", read_shape},
                                            {"data", read_data},
                                            {"parameters", read_tensor_parameters},
                                            {0}};
    if (!read_tensor(body, members))
        return false;
    if (!body->tensor.datatype || !body->has_shape)
        return JSON_FAIL(&body->error, "it needs a datatype and a shape");
    if (body->has_values == (body->binary_size != SIZE_MAX))
        return JSON_FAIL(&body->error, "it needs either data or the parameter binary_data_size");
    infer_tensor_write(body->out, ModelInferRequest_inputs, &body->tensor);
    return body->has_values ? !body->data || read_at(body, body->data, "data", read_data)
                            : take_binary(body);
}

static bool read_inputs(struct body *body) {
    return read_entries(body, '[', INFER_MAX_TENSORS, read_input, NULL);
}

/* Outputs. They depend on the request's parameters, which may come after them. */

static bool read_output(struct body *body, struct text key, void *count) {
    static const struct member members[] = {
        {"name", read_name}, {"parameters", read_tensor_parameters}, {0}};
    if (!read_tensor(body, members))
        return false;
    size_t mark = wire_begin(body->out, ModelInferRequest_outputs);
    wire_add_bytes(body->out, ModelInferRequest_InferRequestedOutputTensor_name, body->tensor.name);
    if (body->choice == CHOICE_BINARY)
        add_parameter(body->out, ModelInferRequest_InferRequestedOutputTensor_parameters,
                      TEXT("binary_data"));
    wire_end(body->out, mark);
    ++*(size_t *)count;
    return true;
}

static bool read_outputs(struct body *body) {
    size_t count = 0;
    bool is_valid = read_entries(body, '[', INFER_MAX_TENSORS, read_output, &count);
    if (count)
        body->default_choice = CHOICE_UNSET;
    return is_valid;
}

static bool note_outputs(struct body *body) {
    body->outputs = body->lexer.at;
    return skip(body);
}

void inference_keep_choices(struct text request, struct string *choices) {
    struct wire_reader reader = {.rest = request};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == ModelInferRequest_parameters ||
            (field.number == ModelInferRequest_outputs &&
             wire_find_bytes(field.bytes, ModelInferRequest_InferRequestedOutputTensor_parameters)
                 .data))
            wire_add_bytes(choices, field.number, field.bytes);
}

/* Whole bodies. */

static bool read_id(struct body *body) {
    struct text id;
    if (!lexer_string(&body->lexer, "a string", &id))
        return false;
    wire_add_bytes(body->out, ModelInferRequest_id, id);
    return true;
}

static bool read_infer(struct body *body) {
    /* KServe's client repeats in the body what the path says. */
    static const struct member members[] = {{"id", read_id},
                                            {"inputs", read_inputs},
                                            {"outputs", note_outputs},
                                            {"parameters", read_request_parameters},
                                            {"model_name", skip},
                                            {"model_version", skip},
                                            {0}};
    if (!read_object(body, members) ||
        (body->outputs && !read_at(body, body->outputs, "outputs", read_outputs)))
        return false;
    if (body->default_choice == CHOICE_BINARY)
        add_parameter(body->out, ModelInferRequest_parameters, TEXT("binary_data_output"));
    return true;
}

static bool read_ready(struct body *body) {
    bool wants_only_ready;
    bool is_valid = read_boolean(body, &wants_only_ready);
    wire_add_varint(body->out, RepositoryIndexRequest_ready, wants_only_ready);
    return is_valid;
}

static bool read_repository_parameter(struct body *body, struct text key, void *unused) {
    add_parameter(body->out, RepositoryModelLoadRequest_parameters, key);
    return skip(body);
}

static bool read_repository_parameters(struct body *body) {
    return read_entries(body, '{', MAX_PARAMETERS, read_repository_parameter, NULL);
}

static bool read_json(struct body *body, enum inference_body kind) {
    static const struct member index[] = {{"ready", read_ready}, {0}},
                               repository[] = {{"parameters", read_repository_parameters}, {0}};
    struct lexer *lexer = &body->lexer;
    if (!lexer_check_encoding(lexer))
        return false;
    lexer_take_word(lexer, TEXT(UTF8_BOM));
    bool is_blank = !lexer_peek(lexer) && lexer->at == lexer->end;
    if (kind == BODY_INFER
            ? !read_infer(body)
            : !is_blank && !read_object(body, kind == BODY_INDEX ? index : repository))
        return false;
    if (lexer_peek(lexer) || lexer->at < lexer->end)
        return lexer_fail_expecting(lexer, "the end of the JSON");
    return !body->binary.length ||
           JSON_FAIL(&body->error, "%zu bytes after the JSON belong to no input",
                     body->binary.length);
}

static struct status convert(const struct inference_target *target, struct text input,
                             struct json_options options, struct string *out) {
    size_t json_length = size_min(target->json_length, input.length);
    if (target->json_length != SIZE_MAX && target->json_length > input.length)
        return status_new(RPC_INVALID_ARGUMENT,
                          "Inference-Header-Content-Length is %zu, but the body has %zu bytes",
                          target->json_length, input.length);
    struct body body = {
        .binary = text_after(input, json_length), .out = out, .max_size = options.max_size};
    body.lexer =
        (struct lexer){input.data, input.data + json_length, input.data, .error = &body.error};
    json_error_init(&body.error, options.progress);
    struct status status = {0};
    if (!read_json(&body, target->endpoint->body))
        status = json_error_take(&body.error, "");
    string_fini(&body.lexer.unescaped);
    string_fini(&body.name);
    return status;
}

struct status inference_request_from_http(const struct proto_method *method, struct text input,
                                          struct json_options options, struct string *out) {
    struct inference_target target;
    memcpy(&target, options.parameters.data, sizeof target);
    enum inference_body kind = target.endpoint->body;
    /* Every request that names a model has it in its first two fields. */
    if (target.name_length)
        wire_add_bytes(out,
                       kind == BODY_PARAMETERS ? RepositoryModelLoadRequest_model_name
                                               : ModelInferRequest_model_name,
                       (struct text){target.name, target.name_length});
    if (target.version_length)
        wire_add_bytes(out, ModelInferRequest_model_version,
                       (struct text){target.version, target.version_length});
    struct string inflated = {0};
    struct status status = {0};
    if (kind != BODY_NONE && target.is_compressed)
        status = grpc_inflate(input, options.max_size, &inflated);
    if (status.code == RPC_INTERNAL)
        status.code = RPC_INVALID_ARGUMENT;
    if (kind != BODY_NONE && status.code == RPC_OK)
        status =
            convert(&target, target.is_compressed || !input.data ? string_text(&inflated) : input,
                    options, out);
    string_fini(&inflated);
    return status;
}
