/* A call that holds a client's request while the signature of its token is checked. */
#pragma once

#include "gateway/routing/router.h"

typedef struct call *router_open_fn(struct router *router, struct request *request,
                                    struct caller *caller);

/* `request->jwt` must be JWT_UNCHECKED. Once it is not, the call continues as the one that `open`
 * returns. Returns as call_open_fn does. */
struct call *jwt_call_new(struct router *router, struct request *request, router_open_fn *open,
                          struct caller *caller);
