#include "engine/models/request.h"

#include "engine/models/runtime.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/request_reader.h"

/* A request is read twice by the same code: once to check and measure it, and once to copy it. */
struct writer {
    char *storage; /* NULL while measuring. */
    size_t size;
};

/* Returns NULL while measuring. */
static void *reserve(struct writer *writer, size_t size) {
    writer->size += size;
    return writer->storage ? writer->storage + writer->size - size : NULL;
}

/* Measuring allows for the most padding. */
static void align(struct writer *writer) {
    char *next = reserve(writer, 0);
    reserve(writer, next ? -(uintptr_t)next % TENSOR_ALIGNMENT : TENSOR_ALIGNMENT - 1);
}

static void add_bytes(struct writer *writer, const void *bytes, size_t size) {
    void *to = reserve(writer, size);
    if (to && size)
        memcpy(to, bytes, size);
}

static struct text add_name(struct writer *writer, struct text name) {
    struct text copy = {reserve(writer, 0), name.length};
    add_bytes(writer, name.data, name.length);
    add_bytes(writer, "", 1);
    return copy;
}

/* Parameters. */

static struct status check_parameters(struct text message, uint32_t number) {
    struct status status = {0};
    struct wire_reader reader = {.rest = message};
    for (struct text entry; status.code == RPC_OK && wire_next_bytes(&reader, number, &entry);)
        status = infer_check_parameter(wire_find_bytes(entry, ENTRY_KEY));
    return status.code == RPC_OK ? reader_status(&reader) : status;
}

/* Raw values. */

static struct status count_raw(const struct infer_tensor *tensor, struct text raw, size_t *count) {
    size_t size = tensor->datatype->size;
    for (struct text element; !size && infer_next_element(&raw, &element);)
        ++*count;
    if (!size && raw.length)
        return status_new(RPC_INVALID_ARGUMENT,
                          "its raw values are cut short; each BYTES element follows its length, in "
                          "four little-endian bytes");
    if (size && raw.length % size)
        return status_new(RPC_INVALID_ARGUMENT, "%zu bytes are not a whole number of %s",
                          raw.length, tensor->datatype->name);
    *count += size ? raw.length / size : 0;
    return (struct status){0};
}

static void add_raw(struct writer *writer, const struct infer_tensor *tensor, struct text raw) {
    char *values = reserve(writer, 0);
    add_bytes(writer, raw.data, raw.length);
    for (size_t i = 0; values && tensor->datatype->kind == VALUE_BOOL && i < raw.length; i++)
        values[i] = (char)(values[i] != 0); /* The runtime's C++ knows only 0 and 1. */
}

/* Typed values, in an InferTensorContents. */

struct contents_field {
    uint32_t number;
    enum wire_type type;
    const char *name;
};

#define CONTENTS(field, type) ((struct contents_field){InferTensorContents_##field, type, #field})

static struct contents_field contents_field_of(const struct datatype *datatype) {
    bool is_wide = datatype->size == sizeof(uint64_t);
    switch (datatype->kind) {
    case VALUE_BOOL:
        return CONTENTS(bool_contents, WIRE_VARINT);
    case VALUE_SIGNED:
        return is_wide ? CONTENTS(int64_contents, WIRE_VARINT)
                       : CONTENTS(int_contents, WIRE_VARINT);
    case VALUE_UNSIGNED:
        return is_wide ? CONTENTS(uint64_contents, WIRE_VARINT)
                       : CONTENTS(uint_contents, WIRE_VARINT);
    case VALUE_REAL:
        if (datatype->size < sizeof(float))
            return (struct contents_field){.name = "raw_input_contents"};
        return is_wide ? CONTENTS(fp64_contents, WIRE_FIXED64)
                       : CONTENTS(fp32_contents, WIRE_FIXED32);
    case VALUE_BYTES:
        break;
    }
    return CONTENTS(bytes_contents, WIRE_BYTES);
}

static struct status add_number(struct writer *writer, const struct datatype *datatype,
                                uint64_t value) {
    if (datatype->kind == VALUE_BOOL)
        value = value != 0;
    if (datatype->kind == VALUE_SIGNED && datatype->size < sizeof value)
        value = (uint64_t)(int64_t)(int32_t)value;
    bool is_negative = datatype->kind == VALUE_SIGNED && (int64_t)value < 0;
    uint64_t magnitude = is_negative ? -value : value;
    if (!datatype_holds(datatype, is_negative, magnitude))
        return status_new(RPC_INVALID_ARGUMENT, "%s%llu does not fit in %s", is_negative ? "-" : "",
                          (unsigned long long)magnitude, datatype->name);
    add_bytes(writer, &value, datatype->size);
    return (struct status){0};
}

static struct status add_field(struct writer *writer, const struct datatype *datatype,
                               const struct wire_field *field, size_t *count) {
    struct contents_field wanted = contents_field_of(datatype);
    if (field->number != wanted.number || (field->type != wanted.type && field->type != WIRE_BYTES))
        return status_new(RPC_INVALID_ARGUMENT, "%s values go in %s", datatype->name, wanted.name);
    *count += field->type == wanted.type;
    if (wanted.type == WIRE_BYTES) {
        add_bytes(writer, &field->bytes.length, INFER_LENGTH_SIZE);
        add_bytes(writer, field->bytes.data, field->bytes.length);
        return (struct status){0};
    }
    if (field->type == wanted.type)
        return add_number(writer, datatype, field->value);
    struct wire_reader packed = {.rest = field->bytes};
    if (datatype->kind == VALUE_REAL) { /* Packed floats are in the raw form already. */
        size_t whole = packed.rest.length / datatype->size;
        add_bytes(writer, packed.rest.data, whole * datatype->size);
        packed.rest = text_after(packed.rest, whole * datatype->size);
        *count += whole;
    }
    struct status status = {0};
    for (uint64_t value;
         packed.rest.length && !status.code && wire_read_value(&packed, wanted.type, &value);
         ++*count)
        status = add_number(writer, datatype, value);
    return status.code == RPC_OK ? reader_status(&packed) : status;
}

static struct status add_contents(struct writer *writer, const struct datatype *datatype,
                                  struct text input, size_t *count) {
    struct status status = {0};
    struct wire_reader outer = {.rest = input};
    for (struct text contents;
         status.code == RPC_OK &&
         wire_next_bytes(&outer, ModelInferRequest_InferInputTensor_contents, &contents);) {
        struct wire_reader reader = {.rest = contents};
        for (struct wire_field field; status.code == RPC_OK && wire_next(&reader, &field);)
            status = add_field(writer, datatype, &field, count);
        if (status.code == RPC_OK)
            status = reader_status(&reader);
    }
    return status;
}

/* Tensors. */

/* `raw` is absent if the request has no raw contents. */
static struct status add_input(struct writer *writer, struct text message, struct text raw,
                               struct infer_tensor *tensor) {
    struct status status = infer_tensor_read(message, tensor);
    if (status.code == RPC_OK)
        status = check_parameters(message, ModelInferRequest_InferInputTensor_parameters);
    align(writer);
    size_t start = writer->size, count = 0;
    tensor->values.data = reserve(writer, 0);
    if (status.code == RPC_OK)
        status = add_contents(writer, tensor->datatype, message, &count);
    if (status.code == RPC_OK && raw.data) {
        status =
            count ? status_new(RPC_INVALID_ARGUMENT, "it has both contents and raw_input_contents")
                  : count_raw(tensor, raw, &count);
        add_raw(writer, tensor, raw);
    }
    if (status.code == RPC_OK)
        status = infer_tensor_check_count(tensor, count);
    if (status.code != RPC_OK)
        return infer_tensor_blame(tensor, status);
    tensor->values.length = writer->size - start;
    tensor->name = add_name(writer, tensor->name);
    return status;
}

static struct status add_tensors(struct writer *writer, const struct infer_request *request,
                                 struct infer_tensors *out) {
    *out = (struct infer_tensors){.inputs =
                                      reserve(writer, request->input_count * sizeof *out->inputs)};
    out->outputs = reserve(writer, request->output_count * sizeof *out->outputs);
    out->id = add_name(writer, request->id);
    struct status status = {0};
    struct wire_reader reader = {.rest = request->message}, raws = reader;
    for (struct wire_field field; status.code == RPC_OK && wire_next(&reader, &field);) {
        if (field.type == WIRE_BYTES && field.number == ModelInferRequest_inputs) {
            struct infer_tensor unused;
            struct text raw = {0};
            CHECK(!request->raw_count ||
                  wire_next_bytes(&raws, ModelInferRequest_raw_input_contents, &raw));
            status = add_input(writer, field.bytes, raw,
                               out->inputs ? &out->inputs[out->input_count++] : &unused);
        } else if (field.type == WIRE_BYTES && field.number == ModelInferRequest_outputs) {
            status = check_parameters(field.bytes,
                                      ModelInferRequest_InferRequestedOutputTensor_parameters);
            struct text name = add_name(
                writer,
                wire_find_bytes(field.bytes, ModelInferRequest_InferRequestedOutputTensor_name));
            if (out->outputs)
                out->outputs[out->output_count++] = name;
        }
    }
    return status;
}

struct status infer_request_read(struct text message, struct infer_request *out) {
    enum {
        STRINGS = 1 << ModelInferRequest_model_name | 1 << ModelInferRequest_model_version |
                  1 << ModelInferRequest_id
    };
    *out = (struct infer_request){.message = message};
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; message_next(&reader, &field, STRINGS);) {
        if (field.type != WIRE_BYTES)
            continue;
        if (field.number == ModelInferRequest_model_name)
            out->model_name = field.bytes;
        else if (field.number == ModelInferRequest_model_version)
            out->model_version = field.bytes;
        else if (field.number == ModelInferRequest_id)
            out->id = field.bytes;
        out->input_count += field.number == ModelInferRequest_inputs;
        out->output_count += field.number == ModelInferRequest_outputs;
        out->raw_count += field.number == ModelInferRequest_raw_input_contents;
    }
    if (reader.error)
        return reader_status(&reader);
    if (size_max(out->input_count, out->output_count) > INFER_MAX_TENSORS)
        return status_new(RPC_INVALID_ARGUMENT,
                          "a request has at most %d inputs and as many outputs", INFER_MAX_TENSORS);
    if (out->raw_count && out->raw_count != out->input_count)
        return status_new(
            RPC_INVALID_ARGUMENT,
            "raw_input_contents needs one entry for each of the %zu inputs, and has %zu",
            out->input_count, out->raw_count);
    struct writer writer = {0};
    struct infer_tensors unused;
    struct status status = add_tensors(&writer, out, &unused);
    out->copy_size = writer.size;
    return status;
}

struct infer_tensors infer_request_copy(const struct infer_request *request, void *storage) {
    struct infer_tensors tensors;
    CHECK(add_tensors(&(struct writer){.storage = storage}, request, &tensors).code == RPC_OK);
    return tensors;
}
