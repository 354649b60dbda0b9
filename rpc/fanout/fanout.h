/* A fan-out route's call: one request message to every endpoint of an upstream, and one reply. */
#pragma once

#include "rpc/fanout/merge.h"
#include "rpc/forward/forward.h"

struct fanout_settings {
    struct container_rules rules;
    enum merge_kind merge;
    const struct merge_plan *fields; /* Or NULL. Copied, but its types must outlive the call. */
    size_t message_size;
    struct offload *offload; /* For large merges of `fields`; or NULL. */
    struct schema *schema;   /* Which has those types. */
};

/* Copies `settings` and `target`, and may alter the request's headers. It enforces the request's
 * deadline itself. NULL when memory runs out. */
struct call *fanout_new(const struct fanout_settings *settings, const struct target *target,
                        struct request *request, struct caller *caller);
