/* A fan-out route's call: sends one message to every endpoint, and merges the replies. */
#pragma once

#include "rpc/fanout/merge.h"
#include "rpc/forward/forward.h"

struct fanout_settings {
    struct container_rules rules;
    enum merge_kind merge;
    const struct merge_plan *fields; /* May be NULL. Copied, but its types must outlive the call. */
    size_t message_size;
    struct offload *offload; /* Runs large merges of `fields`. May be NULL. */
    struct schema *schema;   /* Owns the types of `fields`. */
};

/* Copies `settings` and `target`, and may change the request's headers. The call enforces the
 * request's deadline itself. Returns NULL when memory runs out. */
struct call *fanout_new(const struct fanout_settings *settings, const struct target *target,
                        struct request *request, struct caller *caller);
