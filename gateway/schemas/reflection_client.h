/* Fetches one endpoint's descriptors through its reflection service: v1, or failing that v1alpha.
 * It belongs to the endpoint's loop. */
#pragma once

#include "rpc/upstream/subchannel.h"

struct reflection_client;

struct learned {
    struct string files;    /* A FileDescriptorSet. It may lack imports, and have bad files. */
    struct string services; /* Their names, each followed by a newline. */
    struct string answered; /* Those of the extra questions that brought a file. */
};

/* Once, from the task queue; the learner is then gone. It may take from both arguments. `learned`
 * counts only if `status` is a success. */
typedef void reflection_client_done_fn(void *argument, struct learned *learned,
                                       struct status *status);

/* Asks for the services' files and their imports, and then the extra `questions`, which are
 * ServerReflectionRequests of one field each, end to end. Copies those, and retains `endpoint`.
 * NULL when memory runs out, and then nothing fires. */
struct reflection_client *reflection_client_start(struct loop *loop, struct subchannel *subchannel,
                                                  struct text questions,
                                                  reflection_client_done_fn *on_done,
                                                  void *argument);

/* on_done does not fire, and the learner frees itself later in this turn. Accepts NULL. */
void reflection_client_cancel(struct reflection_client *client);
