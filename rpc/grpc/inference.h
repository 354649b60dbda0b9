/* The tensors of the Open Inference Protocol. See proto/inference/inference.proto. Any thread may
 * use these functions. */
#pragma once

#include "generated/field_numbers.h"
#include "rpc/call/status.h"
#include "rpc/protobuf/wire.h"

#define INFERENCE_PREFIX "/inference.GRPCInferenceService/"
#define INFERENCE_HTTP_ROOT "/v2"

enum {
    INFER_MAX_RANK = 16,
    INFER_MAX_TENSORS = 1024, /* Of inputs in one request, and also of outputs. */
    INFER_LENGTH_SIZE = 4,    /* Of the length before each BYTES element. */
};

static inline bool inference_is_http_path(struct text path) {
    return text_starts_with(path, TEXT(INFERENCE_HTTP_ROOT "/")) ||
           text_equals(path, TEXT(INFERENCE_HTTP_ROOT));
}

enum value_kind { VALUE_BOOL, VALUE_UNSIGNED, VALUE_SIGNED, VALUE_REAL, VALUE_BYTES };

/* Each datatype exists once, so pointers to them can be compared. */
struct datatype {
    const char *name;
    enum value_kind kind;
    size_t size; /* Of one element. Zero for BYTES. */
};

/* Indexed by the numbers of the enum DataType. The first has no name. */
extern const struct datatype datatypes[DataType_TYPE_BF16 + 1];

/* Returns INVALID_ARGUMENT, with the list of datatypes, for an unknown name. */
MUST_USE struct status datatype_find(struct text name, const struct datatype **out);
/* Whether an integer datatype can hold the number. */
bool datatype_holds(const struct datatype *datatype, bool is_negative, uint64_t magnitude);

/* A tensor that borrows its name and values. The values are in the protocol's raw form. */
struct infer_tensor {
    struct text name;
    const struct datatype *datatype;
    size_t rank;
    int64_t shape[INFER_MAX_RANK];
    struct text values;
};

MUST_USE struct status infer_tensor_add_dimension(struct infer_tensor *tensor, int64_t size);
/* Reads the name, datatype and shape of an InferInputTensor or an InferOutputTensor. */
MUST_USE struct status infer_tensor_read(struct text message, struct infer_tensor *out);
/* The inverse of infer_tensor_read, as field `number`. It also writes a TensorMetadata. */
void infer_tensor_write(struct string *out, uint32_t number, const struct infer_tensor *tensor);

/* The product of the shape's dimensions from `first` on, or SIZE_MAX if that overflows. */
size_t infer_tensor_count(const struct infer_tensor *tensor, size_t first);
/* Checks that `count` values fill the shape. */
MUST_USE struct status infer_tensor_check_count(const struct infer_tensor *tensor, size_t count);
/* Prefixes a failure's message with the input's name. Takes ownership of `status`. */
struct status infer_tensor_blame(const struct infer_tensor *input, struct status status);

/* Refuses a tensor's parameter that would change the result. Others are hints, and are ignored. */
MUST_USE struct status infer_check_parameter(struct text key);

/* Takes the next element of raw BYTES values. False at the end, or if the element is truncated. */
MUST_USE bool infer_next_element(struct text *rest, struct text *element);

struct shape_name {
    char text[4 + INFER_MAX_RANK * (NUMBER_TEXT_SIZE + 2)];
};

/* Formats the shape, as in "[2, 3]". */
struct shape_name infer_tensor_shape_name(const struct infer_tensor *tensor);
