/* A fan-out route's call: sends one request to every shard, and merges the replies. */
#pragma once

#include "rpc/fanout/merging.h"
#include "rpc/forward/forward.h"

struct fanout_settings {
    struct container_rules rules;
    enum merge_kind merge;
    bool is_http; /* The request and the replies are HTTP bodies, and not gRPC messages. */
    struct merge_plan *plan;   /* For MERGE_CONCAT. With NULL, the replies are joined as bytes. */
    struct plan_source source; /* For MERGE_CONCAT with no plan. May be zero. */
    size_t message_size;
    struct offload *offload; /* Runs large merges. May be NULL. */
};

/* Copies `settings` and `target`, retains the plan, and may change the request's headers. The call
 * enforces the request's deadline itself. Returns NULL when memory runs out. */
struct call *fanout_new(const struct fanout_settings *settings, const struct target *target,
                        struct request *request, struct caller *caller);
