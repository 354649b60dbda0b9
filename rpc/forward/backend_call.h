/* One attempt at one endpoint, with whichever of reply timeouts and a client span it needs. */
#pragma once

#include "rpc/forward/timed_call.h"

/* These three are like subchannel_call_new. `timeouts` may be NULL. */

static inline struct call *untraced_call_new(struct subchannel *subchannel,
                                             const struct reply_timeouts *timeouts,
                                             const struct request *request, struct caller *caller) {
    return timeouts ? timed_call_new(subchannel, timeouts, request, caller)
                    : subchannel_call_new(subchannel, request, caller);
}

/* For a sampled request. Records a client span, and sends the backend that span's context. */
struct call *traced_call_new(struct subchannel *subchannel, const struct reply_timeouts *timeouts,
                             const struct request *request, struct caller *caller);

static inline struct call *backend_call_new(struct subchannel *subchannel,
                                            const struct reply_timeouts *timeouts,
                                            const struct request *request, struct caller *caller) {
    return request->stats->span ? traced_call_new(subchannel, timeouts, request, caller)
                                : untraced_call_new(subchannel, timeouts, request, caller);
}

/* Like subchannel_call_is_head_sent, for a call from backend_call_new. */
bool backend_call_is_head_sent(const struct call *call);

/* Records a client span for a sampled request that failed because the endpoint was down. */
void trace_unsent_attempt(const struct subchannel *subchannel, const struct request *request,
                          const struct status *status);
