/* The gateway's own gRPC services. Each constructor is as service.open, and its call enforces the
 * request's deadline. */
#pragma once

#include "gateway/router.h"
#include "rpc/grpc/health.h"

#define FANOUT_PREFIX "/fangate.v1.Fanout/"

/* Whichever of those below the path names. */
struct call *local_call_new(struct router *router, struct request *request, struct caller *caller);

struct call *health_check_new(struct router *router, struct request *request,
                              struct caller *caller);
struct call *health_watch_new(struct router *router, struct request *request,
                              struct caller *caller);
struct call *reflection_new(struct router *router, struct request *request, struct caller *caller);
struct call *gather_new(struct router *router, struct request *request, struct caller *caller);
struct call *gather_stream_new(struct router *router, struct request *request,
                               struct caller *caller);

/* Tells each watcher NOT_SERVING and ends its call, which would otherwise hold up a drain. */
void health_end_watches(struct desk *desk);
