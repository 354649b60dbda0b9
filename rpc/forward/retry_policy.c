#include "rpc/forward/retry_policy.h"

static bool has_code(const struct retry_policy *policy, enum rpc_code code) {
    return policy->codes >> code & 1;
}

bool retry_policy_covers_head(const struct retry_policy *policy, const struct headers *head) {
    uint64_t http_status = 0;
    headers_read_http_status(head, &http_status);
    if (http_status == 429)
        return has_code(policy, RPC_RESOURCE_EXHAUSTED);
    return http_status >= 502 && http_status <= 504 && has_code(policy, RPC_UNAVAILABLE);
}

bool retry_policy_covers_status(const struct retry_policy *policy, const struct status *status) {
    return status->code == RPC_OK ? retry_policy_covers_head(policy, &status->trailers)
                                  : has_code(policy, status->code);
}

bool retry_state_take_budget(struct retry_state *state) {
    struct channel *channel = state->target.channel;
    return retry_budget_take(&channel->retry_budget, state->policy->budget,
                             loop_now(channel->loop));
}

const struct request *retry_state_next_request(struct retry_state *state, struct request *copy) {
    struct text name = TEXT("grpc-previous-rpc-attempts");
    size_t earlier = state->attempts++;
    if (earlier == 0)
        return state->request;
    request_fini(copy);
    *copy = *state->request; /* The method, host and path still point into the original. */
    copy->headers = (struct headers){0};
    copy->charge = 0;
    headers_add_all(&copy->headers, &state->request->headers);
    headers_remove(&copy->headers, name);
    headers_add_number(&copy->headers, name, earlier);
    if (copy->headers.is_broken || !budget_take(copy->account, copy->headers.capacity))
        return NULL;
    copy->charge = copy->headers.capacity;
    return copy;
}

void retry_keep_body(struct replay_buffer *replay, struct slice *data) {
    if (!replay->is_discarded && (replay->bytes.length + data->length > RETRY_BODY_SIZE ||
                                  !buffer_hold(&replay->bytes, data)))
        replay_discard(replay);
}
