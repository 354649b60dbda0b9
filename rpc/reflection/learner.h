/* Learns an upstream's schema through its reflection service: v1, or failing that v1alpha. */
#pragma once

#include "rpc/protobuf/schema.h"
#include "rpc/upstream/upstream.h"

struct learner;

/* Once, from the task queue; the learner is then gone. Takes `schema`, or if that is NULL, the
 * `failure`. */
typedef void learner_done_fn(void *argument, struct schema *schema, struct status failure);

/* `fallback` is as for proto_pool_new. NULL when memory runs out, and then nothing fires. */
struct learner *learner_start(struct upstream *upstream, const struct proto_pool *fallback,
                              learner_done_fn *on_done, void *argument);

/* on_done still fires. */
void learner_cancel(struct learner *learner);
