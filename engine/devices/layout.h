/* The type and shape of a tensor. A plain value. */
#pragma once

#include "rpc/call/status.h"

enum { LAYOUT_MAX_DIMENSIONS = 8 };

/* Numbered as in engine.proto. */
enum tensor_type { TENSOR_UNSPECIFIED, TENSOR_FLOAT32, TENSOR_BYTES };

struct layout {
    enum tensor_type type;
    size_t rank;
    size_t shape[LAYOUT_MAX_DIMENSIONS]; /* Row-major. */
    size_t size;                         /* In bytes. */
};

static inline size_t tensor_type_size(enum tensor_type type) {
    return type == TENSOR_FLOAT32 ? sizeof(float) : 1;
}

/* Sets `size` from the type and shape. A size that overflows is INVALID_ARGUMENT. */
MUST_USE struct status layout_measure(struct layout *layout);

/* Checks that `size` bytes of values fill the shape. An empty shape becomes one dimension. */
MUST_USE struct status layout_fill(struct layout *layout, size_t size);

struct layout_name {
    char text[16 + LAYOUT_MAX_DIMENSIONS * (NUMBER_TEXT_SIZE + 2)];
};

/* Formats the layout, as in "FLOAT32 [2, 3]". */
struct layout_name layout_name(const struct layout *layout);
