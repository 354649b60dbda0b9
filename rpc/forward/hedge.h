/* A hedged call: one attempt, and a second on another endpoint if the first is slow to answer. The
 * first answer wins, the other attempt is cancelled, and the winner then passes through.
 * Within a shard, the second attempt also starts when the first fails as UNAVAILABLE. */
#pragma once

#include "rpc/forward/retry_policy.h"

/* Like forward_new. `request` is for the first attempt. Borrows `state`. */
struct call *hedge_new(struct retry_state *state, const struct request *request,
                       struct caller *caller);
