#include "engine/devices/layout.h"

#include <stdio.h>

/* Larger than any memory, and small enough that sums of sizes cannot overflow. */
#define LARGEST_SIZE (SIZE_MAX >> 8)

struct status layout_measure(struct layout *layout) {
    size_t size = tensor_type_size(layout->type);
    bool is_empty = false;
    for (size_t i = 0; i < layout->rank; i++) {
        is_empty |= layout->shape[i] == 0;
        if (__builtin_mul_overflow(size, size_max(layout->shape[i], 1), &size) ||
            size > LARGEST_SIZE)
            return status_new(RPC_INVALID_ARGUMENT, "the size of %s overflows",
                              layout_name(layout).text);
    }
    layout->size = is_empty ? 0 : size;
    return (struct status){0};
}

struct status layout_fill(struct layout *layout, size_t size) {
    size_t unit = tensor_type_size(layout->type);
    if (layout->rank == 0 && size % unit)
        return status_new(RPC_INVALID_ARGUMENT, "%zu bytes are not a whole number of FLOAT32",
                          size);
    if (layout->rank == 0)
        layout->shape[layout->rank++] = size / unit;
    struct status status = layout_measure(layout);
    if (status.code != RPC_OK || layout->size == size)
        return status;
    return status_new(RPC_INVALID_ARGUMENT, "%s takes %zu bytes of values, and has %zu",
                      layout_name(layout).text, layout->size, size);
}

struct layout_name layout_name(const struct layout *layout) {
    struct layout_name name;
    char *at = stpcpy(name.text, layout->type == TENSOR_BYTES ? "BYTES [" : "FLOAT32 [");
    for (size_t i = 0; i < layout->rank; i++)
        at += sprintf(at, "%s%zu", i ? ", " : "", layout->shape[i]);
    stpcpy(at, "]");
    return name;
}
