/* A call to an upstream that is retried as its route's policy allows, even if it may have run. The
 * decision is made as each attempt fails, so the caller sees the last failure unchanged. */
#pragma once

#include "rpc/forward/retry_policy.h"

/* Like forward_new. Borrows the target's policy. */
struct call *retry_new(const struct target *target, const struct request *request,
                       struct caller *caller);

/* Returns a retrying call if the target has a retry policy, and otherwise a plain forward. */
static inline struct call *target_call_new(const struct target *target,
                                           const struct request *request, struct caller *caller) {
    return target->policy ? retry_new(target, request, caller)
                          : forward_new(target, request, caller);
}
