/* A field merge that runs on a worker thread. It owns or retains all that it reads, so its
 * container may end and be freed meanwhile. Call these functions only on the container's loop. */
#pragma once

#include "rpc/fanout/container.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/merge.h"
#include "rpc/protobuf/schema.h"

struct async_merge;

/* Copies `plan`, and retains `schema`, which owns the plan's types. NULL when memory runs out. */
struct async_merge *async_merge_new(struct container *container, const struct merge_plan *plan,
                                    struct schema *schema);
/* After this, the merge never calls container_resume. Accepts NULL. */
void async_merge_release(struct async_merge *async);

/* Takes a reply's bytes. Call it at most once for each member, in index order. */
void async_merge_add(struct async_merge *async, struct buffer *reply);
/* The merge calls container_resume when it has a result. */
void async_merge_start(struct async_merge *async, struct offload *offload);
/* Returns the status of merge_apply, and moves its output into `merged`, which must be empty. */
MUST_USE struct status async_merge_take(struct async_merge *async, struct string *merged);
