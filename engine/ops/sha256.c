/* The SHA-256 digest of a tensor's bytes. */
#include "engine/ops/op.h"

#include <openssl/sha.h>

static struct status plan(struct op_call *call) {
    *call->outputs[0].layout =
        (struct layout){TENSOR_BYTES, .rank = 1, .shape = {SHA256_DIGEST_LENGTH}};
    call->cost = 2 * call->inputs[0].layout->size;
    return (struct status){0};
}

static struct status run(struct op_call *call) {
    return SHA256(call->inputs[0].host, call->inputs[0].layout->size, call->outputs[0].host)
               ? (struct status){0}
               : status_new(RPC_RESOURCE_EXHAUSTED, "no memory to compute SHA-256");
}

const struct op sha256_op = {"sha256",          .min_inputs = 1, .max_inputs = 1,
                             .uses_host = true, .plan = plan,    .run = run};
