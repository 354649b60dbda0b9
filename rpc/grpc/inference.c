#include "rpc/grpc/inference.h"

#include <inttypes.h>
#include <stdio.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are kept in their raw form");

/* All three messages that describe a tensor use these numbers. */
enum {
    TENSOR_NAME = ModelInferRequest_InferInputTensor_name,
    TENSOR_DATATYPE = ModelInferRequest_InferInputTensor_datatype,
    TENSOR_SHAPE = ModelInferRequest_InferInputTensor_shape,
};

const struct datatype datatypes[] = {
    [DataType_TYPE_BOOL] = {"BOOL", VALUE_BOOL, 1},
    [DataType_TYPE_UINT8] = {"UINT8", VALUE_UNSIGNED, 1},
    [DataType_TYPE_UINT16] = {"UINT16", VALUE_UNSIGNED, 2},
    [DataType_TYPE_UINT32] = {"UINT32", VALUE_UNSIGNED, 4},
    [DataType_TYPE_UINT64] = {"UINT64", VALUE_UNSIGNED, 8},
    [DataType_TYPE_INT8] = {"INT8", VALUE_SIGNED, 1},
    [DataType_TYPE_INT16] = {"INT16", VALUE_SIGNED, 2},
    [DataType_TYPE_INT32] = {"INT32", VALUE_SIGNED, 4},
    [DataType_TYPE_INT64] = {"INT64", VALUE_SIGNED, 8},
    [DataType_TYPE_FP16] = {"FP16", VALUE_REAL, 2},
    [DataType_TYPE_FP32] = {"FP32", VALUE_REAL, 4},
    [DataType_TYPE_FP64] = {"FP64", VALUE_REAL, 8},
    [DataType_TYPE_STRING] = {"BYTES", VALUE_BYTES, 0},
    [DataType_TYPE_BF16] = {"BF16", VALUE_REAL, 2},
};

struct status datatype_find(struct text name, const struct datatype **out) {
    for (*out = &datatypes[LENGTH(datatypes) - 1]; (*out)->name; --*out)
        if (text_equals(name, text_of((*out)->name)))
            return (struct status){0};
    return status_invalid("the datatype", name,
                          "is unknown; write BOOL, BYTES, FP16, BF16, FP32, FP64, or INT or UINT "
                          "with 8, 16, 32 or 64");
}

bool datatype_holds(const struct datatype *datatype, bool is_negative, uint64_t magnitude) {
    uint64_t largest = UINT64_MAX >> (64 - 8 * datatype->size);
    if (datatype->kind == VALUE_SIGNED)
        return magnitude <= largest / 2 + is_negative;
    return magnitude <= (is_negative ? 0 : largest);
}

struct status infer_tensor_add_dimension(struct infer_tensor *tensor, int64_t size) {
    if (tensor->rank == INFER_MAX_RANK)
        return status_new(RPC_INVALID_ARGUMENT, "a shape has at most %d dimensions",
                          INFER_MAX_RANK);
    tensor->shape[tensor->rank++] = size;
    return (struct status){0};
}

static struct status read_dimensions(const struct wire_field *field, struct infer_tensor *tensor) {
    if (field->type != WIRE_BYTES)
        return infer_tensor_add_dimension(tensor, (int64_t)field->value);
    struct status status = {0};
    for (struct wire_reader packed = {.rest = field->bytes}; packed.rest.length && !status.code;) {
        uint64_t size;
        status = wire_read_value(&packed, WIRE_VARINT, &size)
                     ? infer_tensor_add_dimension(tensor, (int64_t)size)
                     : status_new(RPC_INVALID_ARGUMENT, "its shape is malformed");
    }
    return status;
}

struct status infer_tensor_read(struct text message, struct infer_tensor *out) {
    *out = (struct infer_tensor){.name = TEXT("")};
    struct text datatype = TEXT("");
    struct status status = {0};
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; status.code == RPC_OK && wire_next(&reader, &field);) {
        if (field.number == TENSOR_SHAPE)
            status = read_dimensions(&field, out);
        else if (field.number == TENSOR_NAME && field.type == WIRE_BYTES)
            out->name = field.bytes;
        else if (field.number == TENSOR_DATATYPE && field.type == WIRE_BYTES)
            datatype = field.bytes;
    }
    if (reader.error)
        return status_new(RPC_INVALID_ARGUMENT, "it is malformed: %s", reader.error);
    return status.code == RPC_OK ? datatype_find(datatype, &out->datatype) : status;
}

void infer_tensor_write(struct string *out, uint32_t number, const struct infer_tensor *tensor) {
    size_t mark = wire_begin(out, number);
    wire_add_bytes(out, TENSOR_NAME, tensor->name);
    wire_add_bytes(out, TENSOR_DATATYPE, text_of(tensor->datatype->name));
    size_t shape_mark = wire_begin(out, TENSOR_SHAPE);
    for (size_t i = 0; i < tensor->rank; i++)
        wire_write_varint(out, (uint64_t)tensor->shape[i]);
    wire_end(out, shape_mark);
    wire_end(out, mark);
}

size_t infer_tensor_count(const struct infer_tensor *tensor, size_t first) {
    size_t count = 1;
    bool is_empty = false;
    for (size_t i = first; i < tensor->rank; i++) {
        is_empty |= tensor->shape[i] == 0;
        if (__builtin_mul_overflow(count, size_max((size_t)tensor->shape[i], 1), &count) ||
            count > SIZE_MAX / 16)
            return SIZE_MAX;
    }
    return is_empty ? 0 : count;
}

struct status infer_tensor_check_count(const struct infer_tensor *tensor, size_t count) {
    size_t wanted = infer_tensor_count(tensor, 0);
    if (wanted == count)
        return (struct status){0};
    if (wanted == SIZE_MAX)
        return status_new(RPC_INVALID_ARGUMENT, "the shape %s is negative or too large",
                          infer_tensor_shape_name(tensor).text);
    return status_new(RPC_INVALID_ARGUMENT, "the shape %s takes %zu value%s, and got %zu",
                      infer_tensor_shape_name(tensor).text, wanted, wanted == 1 ? "" : "s", count);
}

struct status infer_tensor_blame(const struct infer_tensor *input, struct status status) {
    if (status.code == RPC_OK)
        return status;
    struct status blamed =
        status_new(status.code, "input \"%.*s\": %s", TEXT_ARGS(text_clip(input->name, 100)),
                   status_message(&status).data);
    status_fini(&status);
    return blamed;
}

struct status infer_check_parameter(struct text key) {
    if (text_equals(key, TEXT("classification")) || text_equals(key, TEXT("shared_memory_region")))
        return status_new(RPC_UNIMPLEMENTED, "the parameter %.*s is not supported", TEXT_ARGS(key));
    return (struct status){0};
}

bool infer_next_element(struct text *rest, struct text *element) {
    uint32_t length;
    if (rest->length < sizeof length)
        return false;
    memcpy(&length, rest->data, sizeof length);
    if (length > rest->length - sizeof length)
        return false;
    *element = (struct text){rest->data + sizeof length, length};
    *rest = text_after(*rest, sizeof length + length);
    return true;
}

struct shape_name infer_tensor_shape_name(const struct infer_tensor *tensor) {
    struct shape_name name;
    char *at = stpcpy(name.text, "[");
    for (size_t i = 0; i < tensor->rank; i++)
        at += sprintf(at, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    stpcpy(at, "]");
    return name;
}
