/* Divides a route's calls among the upstreams of its `split`. The route admits a call, and the call
 * then continues on one of its variants: a route with the same filters and a single upstream. All
 * reactors share one count, so the shares are exact. Any reactor may assign calls. */
#pragma once

#include "gateway/routing/router.h"

/* Borrows `variants`, which are in the configuration's order. Continues the count of `previous`,
 * which may be NULL. Returns NULL when memory runs out. Release the result with `free`. */
struct split *split_new(const struct route *variants, const struct split *previous);

/* Returns the variant for a request that `route` has admitted, and sets the request's keys. */
const struct route *split_assign(const struct route *route, struct request *request);
/* The same for a destination, which must not be confined to an endpoint or a shard. */
void split_assign_destination(struct destination *destination, struct request *request);
