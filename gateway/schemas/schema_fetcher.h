/* Learns an upstream's schema from all of its endpoints, in rounds. An endpoint that is slow to
 * answer holds up a round only briefly, and its answer is used when it comes. It belongs to the
 * upstream's loop. */
#pragma once

#include "rpc/protobuf/schema.h"
#include "rpc/upstream/channel.h"

/* Once any endpoint has answered, a round lasts no longer than this. */
enum { FETCHER_ROUND_MS = 1000 };

struct schema_fetcher;

/* Embedded by the fetcher's owner. Each comes from the loop, and must not free the fetcher. */
struct schema_fetcher_owner {
    /* The descriptors have changed. Takes `schema`. `problem` says why some of it cannot be used,
     * or is a success. */
    void (*on_schema)(struct schema_fetcher_owner *owner, struct schema *schema,
                      const struct status *problem);
    /* The round goes on, but the latest schema has what the prompt endpoints said. */
    void (*on_first_answers)(struct schema_fetcher_owner *owner);
    /* Once for each round. `status` is a failure if no endpoint has answered. */
    void (*on_round_done)(struct schema_fetcher_owner *owner, const struct status *status);
};

/* Borrows `upstream` and `builtin`, whose types the schemas fall back on. NULL when memory runs
 * out.
 */
struct schema_fetcher *schema_fetcher_new(struct channel *channel, struct schema *builtin,
                                          struct schema_fetcher_owner *owner);
/* Nothing more fires. Accepts NULL. */
void schema_fetcher_free(struct schema_fetcher *fetcher);

/* Not during a round. `questions` are as for reflection_client_start. Those that bring a file are
 * asked in later rounds too. */
void schema_fetcher_start_round(struct schema_fetcher *fetcher, struct text questions);
