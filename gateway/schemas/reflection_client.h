/* Fetches one endpoint's descriptors through its reflection service. It tries v1, and then v1alpha.
 * A client belongs to its subchannel's loop. */
#pragma once

#include "rpc/upstream/subchannel.h"

struct reflection_client;

struct reflection_result {
    struct string files;          /* A FileDescriptorSet. It may lack imports or have bad files. */
    struct string services;       /* Service names, each followed by a newline. */
    struct string useful_queries; /* The extra queries that found a new file. */
};

/* Fires once, from the task queue, and the client then frees itself. The callback may take the
 * contents of `result` and `status`. `result` is valid only if `status` is OK. */
typedef void reflection_client_done_fn(void *argument, struct reflection_result *result,
                                       struct status *status);

/* Requests the services' files and their imports, and then sends the extra `queries`, which are
 * concatenated ServerReflectionRequests of one field each. Copies `queries`, and retains
 * `subchannel`. Returns NULL when memory runs out, and on_done then does not fire. */
struct reflection_client *reflection_client_start(struct loop *loop, struct subchannel *subchannel,
                                                  struct text queries,
                                                  reflection_client_done_fn *on_done,
                                                  void *argument);

/* on_done does not fire, and the client frees itself later in this turn. Accepts NULL. */
void reflection_client_cancel(struct reflection_client *client);
