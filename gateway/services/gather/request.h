/* Reads a fangate.v1.GatherRequest, and routes each of its calls. */
#pragma once

#include "gateway/routing/router.h"
#include "gateway/services/gather/fields.h"
#include "gateway/services/gather/tokens.h"

/* One entry of `calls`, with the defaults filled in. Its texts point into the GatherRequest. */
struct gather_call {
    struct request request;
    struct destination destination;
    struct subchannel_list *subchannels; /* A reference, if `target` selects endpoints. */
    struct status rejection;             /* If this is an error, the call is not made. */
    struct text target;
    bool is_broadcast;   /* `target` is "*". */
    size_t result_count; /* One, or for "*" the number of shards, endpoints or devices. */
    enum body_form form;
    struct text body; /* Bytes, or a google.protobuf.Value. */
};

struct gather_request {
    struct container_rules rules;
    struct gather_call *calls;
    size_t call_count;
    struct text default_body; /* Calls that use the default body share this pointer. */
    size_t result_count;      /* A broadcast has one result for each endpoint. */
    bool targets_all_devices; /* A broadcast counted only the devices found so far. */
};

/* A returned error fails the whole request. An error in one call goes in its `rejection`. Call
 * gather_request_fini in either case. */
MUST_USE struct status gather_request_read(struct gather_request *out, struct text message,
                                           struct router *router, const struct request *parent,
                                           struct gather_tokens *tokens);
void gather_request_fini(struct gather_request *request);
