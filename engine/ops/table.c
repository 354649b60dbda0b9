/* The ops that Engine.Run accepts. */
#include "engine/ops/op.h"
#include "rpc/base/string.h"

extern const struct op add_op, delay_op, matmul_op, sha256_op;

static const struct op *const ops[] = {&add_op, &delay_op, &matmul_op, &sha256_op, NULL};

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
    struct status status = status_new(RPC_INVALID_ARGUMENT, "there is no op \"%.*s\"; there are %s",
                                      TEXT_ARGS(text_clip(name, 100)), string_text(&names).data);
    string_fini(&names);
    return status;
}
