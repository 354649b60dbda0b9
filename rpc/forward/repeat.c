#include "rpc/forward/repeat.h"

#include "rpc/base/budget.h"

static bool has_code(const struct repeat_policy *policy, enum rpc_code code) {
    return policy->codes >> code & 1;
}

bool repeat_may_mend_head(const struct repeat_policy *policy, const struct headers *head) {
    uint64_t http_status = 0;
    headers_read_http_status(head, &http_status);
    if (http_status == 429)
        return has_code(policy, RPC_RESOURCE_EXHAUSTED);
    return http_status >= 502 && http_status <= 504 && has_code(policy, RPC_UNAVAILABLE);
}

bool repeat_may_mend(const struct repeat_policy *policy, const struct status *status) {
    return status->code == RPC_OK ? repeat_may_mend_head(policy, &status->trailers)
                                  : has_code(policy, status->code);
}

bool series_pay_for_repeat(struct series *series) {
    struct channel *channel = series->target.channel;
    return retry_budget_take(&channel->retry_budget, series->policy->budget,
                             loop_now(channel->loop));
}

const struct request *series_next_request(struct series *series, struct request *copy) {
    struct text name = TEXT("grpc-previous-rpc-attempts");
    size_t earlier = series->attempts++;
    if (earlier == 0)
        return series->request;
    request_fini(copy);
    *copy = *series->request; /* Its method, host and path go on pointing into the original. */
    copy->headers = (struct headers){0};
    copy->charge = 0;
    headers_add_all(&copy->headers, &series->request->headers);
    headers_remove(&copy->headers, name);
    headers_add_number(&copy->headers, name, earlier);
    if (copy->headers.is_broken || !budget_take(copy->account, copy->headers.capacity))
        return NULL;
    copy->charge = copy->headers.capacity;
    return copy;
}

void repeat_keep_body(struct replay_buffer *replay, struct slice *data) {
    if (!replay->is_given_up && (replay->bytes.length + data->length > REPEAT_BODY_SIZE ||
                                 !buffer_hold(&replay->bytes, data)))
        replay_give_up(replay);
}
