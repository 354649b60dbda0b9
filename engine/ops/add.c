/* The sum of two tensors, element by element. */
#include "engine/ops/op.h"

static struct status plan(struct op_call *call) {
    const struct layout *a = call->inputs[0].layout, *b = call->inputs[1].layout;
    if (a->type != TENSOR_FLOAT32 || b->type != TENSOR_FLOAT32 || a->rank != b->rank ||
        memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0)
        return op_input_error(call, "add takes two FLOAT32 tensors of one shape");
    *call->outputs[0].layout = *a;
    call->cost = a->size / sizeof(float);
    return (struct status){0};
}

static struct status run(struct op_call *call) {
    size_t count = call->outputs[0].layout->size / sizeof(float);
    return count ? call->driver->add(call->context, call->inputs[0].buffer, call->inputs[1].buffer,
                                     call->outputs[0].buffer, count)
                 : (struct status){0};
}

const struct op add_op = {"add", .min_inputs = 2, .max_inputs = 2, .plan = plan, .run = run};
