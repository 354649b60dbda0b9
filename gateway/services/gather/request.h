/* Reads a fangate.v1.GatherRequest, and routes each of its calls. */
#pragma once

#include "gateway/routing/router.h"
#include "gateway/services/gather/fields.h"

/* One entry of `calls`, with the defaults filled in. Its texts point into the GatherRequest. */
struct gather_call {
    struct request request;
    struct destination destination;
    struct subchannel_list
        *subchannel_list;  /* A reference, if it has a target among an upstream's endpoints. */
    struct status refusal; /* If this is a failure, the call is not to be made. */
    struct text target;
    bool is_broadcast; /* Its target is "*". */
    size_t width;      /* If so, how many endpoints or devices that is. */
    enum body_form form;
    struct text body; /* Bytes, or a google.protobuf.Value. */
};

struct gather_request {
    struct container_rules rules;
    struct gather_call *calls;
    size_t call_count;
    struct text default_body; /* A call that uses it has this very text. */
    size_t result_count;      /* A broadcast has one for each endpoint. */
    bool is_to_all_devices;   /* Some call is. It counts only those that have been found. */
};

/* A failure concerns the whole request; what is wrong with one call is its `refusal`. Finish `out`
 * in either case. */
MUST_USE struct status gather_request_read(struct gather_request *out, struct text message,
                                           struct router *router, const struct request *parent);
void gather_request_fini(struct gather_request *request);

static inline size_t gather_call_result_count(const struct gather_call *call) {
    return call->is_broadcast ? call->width : 1;
}
