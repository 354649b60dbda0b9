/* What retries and hedges share: a route's policy, and the state for resending a request. */
#pragma once

#include "rpc/forward/forward.h"
#include "rpc/forward/replay.h"

/* A request with a longer body is forwarded, but never retried or hedged. */
enum { RETRY_BODY_SIZE = 64 << 10 };

struct retry_policy {
    size_t attempts; /* Includes the first attempt, and excludes hedges. */
    uint32_t codes;  /* The retryable codes: one bit for each rpc_code. */
    int64_t backoff_ns;
    int64_t hedge_ns; /* Zero for no hedging. */
    struct retry_budget_settings budget;
};

/* True if the head's HTTP status maps to a retryable code. */
bool retry_policy_covers_head(const struct retry_policy *policy, const struct headers *head);
/* True if a call that ended with no head had a retryable failure. */
bool retry_policy_covers_status(const struct retry_policy *policy, const struct status *status);

/* The attempts of one call, hedges included. */
struct retry_state {
    const struct retry_policy *policy;
    struct target target; /* Its `tried` points to the field below. */
    const struct request *request;
    struct tried_endpoints tried;
    size_t attempts;
};

/* Counts one attempt against the channel's retry budget. Returns false if that is spent. */
MUST_USE bool retry_state_take_budget(struct retry_state *state);

/* Counts an attempt and returns its request, or NULL when memory runs out. The first attempt gets
 * the original. Later requests are built in `copy`, which must be zeroed or left by an earlier
 * call. The caller passes `copy` to request_fini in the end. */
const struct request *retry_state_next_request(struct retry_state *state, struct request *copy);

/* Adds `data` to `replay` and points it at the held bytes. Discards a body that is too long. */
void retry_keep_body(struct replay_buffer *replay, struct slice *data);
