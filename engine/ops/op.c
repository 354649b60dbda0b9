#include "engine/ops/op.h"

static struct status check_attribute(const struct op *op, struct text name) {
    for (struct text rest = text_of(op->attributes ? op->attributes : ""); rest.length;)
        if (text_equals(name, text_trim(text_split(&rest, ','))))
            return (struct status){0};
    return status_new(RPC_INVALID_ARGUMENT, "%s has no attribute \"%.*s\"; it takes %s", op->name,
                      TEXT_ARGS(text_clip(name, 100)), op->attributes ? op->attributes : "none");
}

struct status op_plan(const struct op *op, struct op_call *call,
                      struct layout layouts[OP_MAX_OUTPUTS]) {
    if (call->input_count < op->min_inputs || call->input_count > op->max_inputs)
        return status_new(RPC_INVALID_ARGUMENT, "%s takes %s%zu input%s, and got %zu", op->name,
                          op->min_inputs < op->max_inputs ? "up to " : "", op->max_inputs,
                          op->max_inputs == 1 ? "" : "s", call->input_count);
    struct status status = {0};
    for (size_t i = 0; i < call->attributes.count && status.code == RPC_OK; i++)
        status = check_attribute(op, call->attributes.fields[i].name);
    for (size_t i = 0; i < OP_MAX_OUTPUTS; i++)
        call->outputs[i] = (struct operand){.layout = &layouts[i]};
    call->output_count = call->batch_size = 1;
    call->largest_batch = OP_LARGEST_BATCH;
    if (status.code == RPC_OK)
        status = op->plan(call);
    CHECK(status.code != RPC_OK || call->output_count <= OP_MAX_OUTPUTS);
    for (size_t i = 0; i < call->output_count && status.code == RPC_OK; i++)
        status = layout_measure(call->outputs[i].layout);
    return status;
}

struct status op_input_error(const struct op_call *call, const char *rule) {
    return status_new(RPC_INVALID_ARGUMENT, "%s, and got %s and %s", rule,
                      layout_name(call->inputs[0].layout).text,
                      layout_name(call->inputs[1].layout).text);
}
