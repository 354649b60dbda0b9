/* Sends copies of a route's calls to its `mirror`. A copy has its own request, memory and flow
 * control, and may outlive the original. The original never waits for it: a copy that cannot keep
 * up is dropped. Use these only on one reactor. */
#pragma once

#include "rpc/call/call.h"

struct destination;

/* The copies in progress on a reactor. Zero it to begin. */
struct mirror_pool {
    struct list copies;
    struct budget_account *account; /* Shared by the copies, as by one client's calls. */
    struct timer pressure_check;
};

/* One route's copies on a reactor. Zero it to begin. */
struct mirror_state {
    uint32_t owed; /* Millionths of a copy. */
    uint32_t in_flight;
};

typedef struct call *destination_open_fn(const struct destination *destination,
                                         struct request *request, struct caller *caller);

/* Returns the call from `open`, or one that wraps it and feeds a copy. */
struct call *mirror_open(const struct destination *destination, struct request *request,
                         destination_open_fn *open, struct caller *caller);

/* Cancels every copy. They complete later in the turn. */
void mirror_pool_close(struct mirror_pool *pool);
