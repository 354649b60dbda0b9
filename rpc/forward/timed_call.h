/* A call to one endpoint that ends as DEADLINE_EXCEEDED if the backend's reply is too slow to
 * begin, or pauses for too long. A pause that the caller causes, by not reading, does not count. */
#pragma once

#include "rpc/upstream/subchannel.h"

/* Zero means no limit. */
struct reply_timeouts {
    int64_t first_reply_ns; /* From the call's start to the first byte of the reply's body. */
    int64_t stream_idle_ns; /* Between bytes after that. */
};

/* Like subchannel_call_new. Copies `timeouts`. */
struct call *timed_call_new(struct subchannel *subchannel, const struct reply_timeouts *timeouts,
                            const struct request *request, struct caller *caller);

/* Like subchannel_call_is_head_sent, for a timed call or a plain one. */
bool timed_call_is_head_sent(const struct call *call);
