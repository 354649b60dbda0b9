/* A merge of fields that runs off the loop. It has its own hold on all that it reads, so its
 * container may end and be freed meanwhile. Use it only on the container's loop. */
#pragma once

#include "rpc/fanout/container.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/merge.h"
#include "rpc/protobuf/schema.h"

struct async_merge;

/* Copies `plan`, and retains `schema`, which has its types. NULL when memory runs out. */
struct async_merge *async_merge_new(struct container *container, const struct merge_plan *plan,
                                    struct schema *schema);
/* The container then hears no more. Accepts NULL. */
void async_merge_release(struct async_merge *async);

/* Takes a reply's bytes. At most once for each member, in their order. */
void async_merge_add(struct async_merge *async, struct buffer *reply);
/* It calls container_resume when it has a result. */
void async_merge_start(struct async_merge *async, struct offload *offload);
/* As merge_apply, into an empty string. */
MUST_USE struct status async_merge_take(struct async_merge *async, struct string *merged);
