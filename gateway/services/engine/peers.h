/* The gateways that Objects.Copy may read from: the endpoints of the upstream `engine.peers`. A
 * request's `source` only selects one of them, and is never used as an address to connect to. */
#pragma once

#include "engine/copy.h"
#include "gateway/routing/router.h"

/* Creates a source that calls the endpoint `name` on behalf of `parent`. The source borrows
 * `router` and `parent` until that call has completed. */
MUST_USE struct status peer_source_new(struct router *router, const struct request *parent,
                                       struct text name, struct source **out);

/* If a Get was sent by one of this engine's own copies, returns the copy's number. Otherwise
 * zero. */
uint64_t peer_own_copy(const struct request *request, const struct engine *engine);
