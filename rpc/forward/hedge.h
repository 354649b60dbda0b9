/* One attempt at a call, and a second on another endpoint if the first is slow to answer. The first
 * answer wins, the other attempt is cancelled, and from then on the winner passes through. */
#pragma once

#include "rpc/forward/retry_policy.h"

/* As forward_new, with the first attempt's request. Borrows `series`. */
struct call *hedge_new(struct retry_state *state, const struct request *request,
                       struct caller *caller);
