/* What retries and hedges share: a route's policy, and the means to send a request again. */
#pragma once

#include "rpc/forward/forward.h"
#include "rpc/forward/replay.h"

/* A request with a longer body goes on, but is not sent again. */
enum { RETRY_BODY_SIZE = 64 << 10 };

struct retry_policy {
    size_t attempts; /* With the first, and without hedges. */
    uint32_t codes;  /* The failures that another attempt may mend: one bit for each rpc_code. */
    int64_t backoff_ns;
    int64_t hedge_ns; /* Zero for no hedging. */
    struct retry_budget_settings budget;
};

/* Whether a head is such a failure. For HTTP, some statuses stand for a code. */
bool retry_policy_covers_head(const struct retry_policy *policy, const struct headers *head);
/* The same, for a call that ended with no head. */
bool retry_policy_covers_status(const struct retry_policy *policy, const struct status *status);

/* The attempts of one call, hedges included. */
struct retry_state {
    const struct retry_policy *policy;
    struct target target; /* With `trail`. */
    const struct request *request;
    struct tried_endpoints tried;
    size_t attempts;
};

/* Draws on the upstream's budget. */
MUST_USE bool retry_state_take_budget(struct retry_state *state);

/* Counts an attempt, and returns its request: the original at first, and after that one that it
 * builds in `copy`, which is zeroed or was used so before, and which the caller finishes. NULL when
 * memory runs out. */
const struct request *retry_state_next_request(struct retry_state *state, struct request *copy);

/* Holds `data`, and points it at the held bytes; or gives up, as for too long a body. */
void retry_keep_body(struct replay_buffer *replay, struct slice *data);
