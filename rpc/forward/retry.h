/* A call to an upstream that is made again after a failure, as its route's policy allows. Unlike a
 * forward, it repeats calls that may have run.
 *
 * It decides as each attempt fails, so the caller sees the last one's failure just as it came. */
#pragma once

#include "rpc/forward/retry_policy.h"

/* As forward_new. Borrows the target's policy. */
struct call *retry_new(const struct target *target, const struct request *request,
                       struct caller *caller);

/* The call that the target asks for. */
static inline struct call *target_call_new(const struct target *target,
                                           const struct request *request, struct caller *caller) {
    return target->policy ? retry_new(target, request, caller)
                          : forward_new(target, request, caller);
}
