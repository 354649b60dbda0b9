/* A call to an upstream. It picks an endpoint and makes an attempt there, and makes another for as
 * long as the failures are ones that prove the call never started. */
#pragma once

#include "rpc/upstream/channel.h"
#include "rpc/upstream/tried_endpoints.h"

struct attempt {
    struct channel *channel;
    struct subchannel *subchannel; /* The balancer's choice. It is not down. */
    bool is_pinned;                /* No other endpoint will do. */
    bool is_replay;
    struct tried_endpoints
        *tried; /* Or NULL. Of those on it only the choice will do; note the one used. */
    const struct request *request;
    struct caller *caller;
};

/* Stands between the choice of an endpoint and the call to it. Device slots are one. */
struct admission_control {
    /* Returns the attempt's call, not yet started. NULL when memory runs out. */
    struct call *(*open)(const struct admission_control *admission, const struct attempt *attempt);
    unsigned rank; /* Of its calls, while they watch for an endpoint. */
};

struct target {
    struct channel *channel;
    struct subchannel *subchannel; /* Borrowed. NULL leaves the choice to the balancer. */
    const struct admission_control *admission; /* For backends that need a slot; or NULL. */
    bool wait_for_ready;               /* Wait for an endpoint that is down, rather than fail. */
    const struct retry_policy *policy; /* Or NULL. For target_call_new, in retry.h. */
    struct tried_endpoints *tried; /* Or NULL. Endpoints to avoid, to which each attempt adds. */
};

/* Copies `target`. It passes the request's deadline on, but enforcing it is for whoever made the
 * call, with call_set_deadline. NULL when memory runs out. */
struct call *forward_new(const struct target *target, const struct request *request,
                         struct caller *caller);
