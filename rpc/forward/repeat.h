/* What retries and hedges share: a route's policy, and the means to send a request again. */
#pragma once

#include "rpc/forward/forward.h"
#include "rpc/forward/replay.h"

/* A request with a longer body goes on, but is not sent again. */
enum { REPEAT_BODY_SIZE = 64 << 10 };

struct repeat_policy {
    size_t attempts; /* With the first, and without hedges. */
    uint32_t codes;  /* The failures that another attempt may mend: one bit for each rpc_code. */
    int64_t backoff_ns;
    int64_t hedge_ns; /* Zero for no hedging. */
    struct retry_budget_settings budget;
};

/* Whether a head is such a failure. For HTTP, some statuses stand for a code. */
bool repeat_may_mend_head(const struct repeat_policy *policy, const struct headers *head);
/* The same, for a call that ended with no head. */
bool repeat_may_mend(const struct repeat_policy *policy, const struct status *status);

/* The attempts of one call, hedges included. */
struct series {
    const struct repeat_policy *policy;
    struct target target; /* With `trail`. */
    const struct request *request;
    struct trail trail;
    size_t attempts;
};

/* Draws on the upstream's budget. */
MUST_USE bool series_pay_for_repeat(struct series *series);

/* Counts an attempt, and returns its request: the original at first, and after that one that it
 * builds in `copy`, which is zeroed or was used so before, and which the caller finishes. NULL when
 * memory runs out. */
const struct request *series_next_request(struct series *series, struct request *copy);

/* Holds `data`, and points it at the held bytes; or gives up, as for too long a body. */
void repeat_keep_body(struct replay_buffer *replay, struct slice *data);
