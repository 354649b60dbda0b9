/* A merge of fields that runs off the loop. It has its own hold on all that it reads, so its
 * container may end and be freed meanwhile. Use it only on the container's loop. */
#pragma once

#include "rpc/fanout/container.h"
#include "rpc/loop/offload.h"
#include "rpc/protobuf/merge.h"
#include "rpc/protobuf/schema.h"

struct side_merge;

/* Copies `plan`, and retains `schema`, which has its types. NULL when memory runs out. */
struct side_merge *side_merge_new(struct container *container, const struct merge_plan *plan,
                                  struct schema *schema);
/* The container then hears no more. Accepts NULL. */
void side_merge_release(struct side_merge *side);

/* Takes a reply's bytes. At most once for each member, in their order. */
void side_merge_add(struct side_merge *side, struct buffer *reply);
/* It calls container_resume when it has a result. */
void side_merge_start(struct side_merge *side, struct offload *offload);
/* As merge_apply, into an empty string. */
MUST_USE struct status side_merge_take(struct side_merge *side, struct string *merged);
