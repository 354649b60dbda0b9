#include "engine/ops/op.h"
#include "rpc/base/string.h"

static const struct op *const ops[] = {
    &add_op, &delay_op, &matmul_op, &sha256_op, NULL,
};

enum { QUOTED_SIZE = 100 };

struct status op_find(struct text name, const struct op **out) {
    for (size_t i = 0; ops[i]; i++) {
        if (text_equals(name, text_of(ops[i]->name))) {
            *out = ops[i];
            return (struct status){0};
        }
    }
    struct string names = {0};
    for (size_t i = 0; ops[i]; i++)
        string_printf(&names, "%s%s", i ? ", " : "", ops[i]->name);
    struct status status =
        status_new(RPC_INVALID_ARGUMENT, "there is no op \"%.*s\"; there are %s",
                   TEXT_ARGS(text_clip(name, QUOTED_SIZE)), string_text(&names).data);
    string_fini(&names);
    return status;
}

struct status op_plan(const struct op *op, struct op_call *call) {
    if (call->input_count < op->least_inputs || call->input_count > op->most_inputs)
        return status_new(RPC_INVALID_ARGUMENT, "%s takes %s%zu input%s, and got %zu", op->name,
                          op->least_inputs < op->most_inputs ? "up to " : "", op->most_inputs,
                          op->most_inputs == 1 ? "" : "s", call->input_count);
    for (size_t i = 0; i < call->attributes.count; i++) {
        struct text name = call->attributes.fields[i].name;
        if (!op->attribute || !text_equals(name, text_of(op->attribute)))
            return status_new(RPC_INVALID_ARGUMENT, "%s has no attribute \"%.*s\"; it takes %s",
                              op->name, TEXT_ARGS(text_clip(name, QUOTED_SIZE)),
                              op->attribute ? op->attribute : "none");
    }
    struct status status = op->plan(call);
    return status.code == RPC_OK ? layout_measure(call->output.layout) : status;
}

struct status op_misfit(const struct op_call *call, const char *wants) {
    return status_new(RPC_INVALID_ARGUMENT, "%s, and got %s and %s", wants,
                      layout_name(call->inputs[0].layout).text,
                      layout_name(call->inputs[1].layout).text);
}
