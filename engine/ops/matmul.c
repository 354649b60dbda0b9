/* The product of two matrices. As in NumPy, a vector is a row on the left and a column on the
 * right, and that dimension is left out of the output. */
#include "engine/devices/failure.h"
#include "engine/ops/op.h"

#include <limits.h>
#include <stdlib.h>

/* A cancel is noticed between slabs of rows, each of about this many multiplications. */
#define SLAB_COST ((size_t)1 << 32)
enum { FEWEST_SLAB_ROWS = 128 };

static struct product product_of(const struct op_call *call) {
    const struct layout *a = call->inputs[0].layout, *b = call->inputs[1].layout;
    return (struct product){.m = a->rank == 2 ? a->shape[0] : 1,
                            .n = b->rank == 2 ? b->shape[1] : 1,
                            .k = b->shape[0],
                            .a.buffer = call->inputs[0].buffer,
                            .b.buffer = call->inputs[1].buffer,
                            .c.buffer = call->outputs[0].buffer};
}

static struct status plan(struct op_call *call) {
    const struct layout *a = call->inputs[0].layout, *b = call->inputs[1].layout;
    struct product product = product_of(call);
    if (a->type != TENSOR_FLOAT32 || b->type != TENSOR_FLOAT32 || a->rank > 2 || b->rank > 2 ||
        a->shape[a->rank - 1] != product.k)
        return op_input_error(call, "matmul takes FLOAT32 tensors of shapes [m, k] and [k, n]");
    if (product.m > INT_MAX || product.n > INT_MAX || product.k > INT_MAX)
        return op_input_error(call, "matmul takes dimensions below 2^31");
    struct layout *c = call->outputs[0].layout;
    *c = (struct layout){.type = TENSOR_FLOAT32};
    if (a->rank == 2)
        c->shape[c->rank++] = product.m;
    if (b->rank == 2 || c->rank == 0)
        c->shape[c->rank++] = product.n;
    if (__builtin_mul_overflow(product.m * product.n, product.k + 1, &call->cost))
        call->cost = SIZE_MAX;
    return (struct status){0};
}

/* An empty sum is zero, but BLAS refuses the dimension. */
static struct status clear_output(struct op_call *call) {
    size_t size = call->outputs[0].layout->size;
    void *zeros = calloc(1, size);
    struct status status =
        zeros ? call->driver->upload(call->context, call->outputs[0].buffer, zeros, size)
              : failure_of_memory(size);
    free(zeros);
    return status;
}

static struct status run(struct op_call *call) {
    struct product whole = product_of(call), slab = whole;
    struct status status = {0};
    if (whole.m == 0 || whole.n == 0)
        return status;
    if (whole.k == 0)
        return clear_output(call);
    size_t slab_rows = size_max(FEWEST_SLAB_ROWS, SLAB_COST / (whole.n * whole.k));
    for (size_t row = 0; row < whole.m && status.code == RPC_OK && !call->is_cancelled;
         row += slab.m) {
        slab.m = size_min(slab_rows, whole.m - row);
        slab.a.offset = row * whole.k;
        slab.c.offset = row * whole.n;
        status = call->driver->multiply(call->context, &slab);
    }
    return status;
}

const struct op matmul_op = {"matmul", .min_inputs = 2, .max_inputs = 2, .plan = plan, .run = run};
