/* The call of a filter that only needs to see or edit the reply. */
#pragma once

#include "gateway/filters/filter.h"
#include "rpc/call/proxy_call.h"

struct filter_call {
    struct proxy_call proxy;
    const struct filter *filter;
    const struct request *request;
};

/* Implements a filter's `open`. It wraps the rest of the chain, whose reply goes to `ops`. */
struct call *filter_call_new(const struct caller_ops *ops, const struct filter *filter,
                             struct filter_next next, struct request *request,
                             struct caller *caller);

static inline struct filter_call *filter_call_of(struct caller *caller) {
    return CONTAINER_OF(caller, struct filter_call, proxy.caller);
}

/* Delivers an edited copy of the head, and frees it. */
void filter_call_deliver_head(struct filter_call *call, struct headers head);
