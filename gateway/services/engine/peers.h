/* The gateways that Objects.Copy may read from: the endpoints of the upstream `engine.peers`. A
 * source only ever chooses among those. It is never dialled. */
#pragma once

#include "engine/copy.h"
#include "gateway/routing/router.h"

/* A source for the endpoint of that name, whose call is made on behalf of `parent`. It borrows
 * `router` and `parent` until that call has completed. */
MUST_USE struct status peer_source_new(struct router *router, const struct request *parent,
                                       struct text name, struct source **out);

/* The number of this engine's own copy that a Get comes from, or zero. */
uint64_t peer_own_copy(const struct request *request, const struct engine *engine);
