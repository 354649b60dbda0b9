/* One of a container's calls, and its result. */
#pragma once

#include "rpc/call/call.h"

enum member_state {
    MEMBER_RUNNING,
    MEMBER_CANCELLED, /* The container cancelled the call. It is neither a success nor a failure. */
    MEMBER_SUCCEEDED,
    MEMBER_FAILED,
};

struct member {
    struct container *container;
    size_t index;
    enum member_state state;
    struct call *call;    /* NULL once the call has completed. */
    struct status status; /* Valid once the call has completed. Never a relayed status. */
    uint16_t http_status; /* Set if the reply was only a head, whose headers `status` then has. */
    bool is_deferred;     /* See container_defer_result. */
    struct caller caller;
    struct link link; /* In the container's `successes` or `failures`. */
};

static inline struct member *member_of(struct link *link) {
    return CONTAINER_OF(link, struct member, link);
}
