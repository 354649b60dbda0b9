/* The gateway's own gRPC services. Each constructor is as service.open, and its call enforces the
 * request's deadline. */
#pragma once

#include "gateway/routing/router.h"
#include "rpc/grpc/health.h"

#define FANOUT_PREFIX "/fangate.v1.Fanout/"
#define ENGINE_PREFIX "/fangate.v1.Engine/"
#define OBJECTS_PREFIX "/fangate.v1.Objects/"

/* Whichever of those below the path names. */
struct call *local_call_new(const struct destination *destination, struct request *request,
                            struct caller *caller);

struct call *health_check_new(struct router *router, struct request *request,
                              struct caller *caller);
struct call *health_watch_new(struct router *router, struct request *request,
                              struct caller *caller);
struct call *reflection_new(struct router *router, struct request *request, struct caller *caller);
struct call *gather_new(struct router *router, struct request *request, struct caller *caller);
struct call *gather_stream_new(struct router *router, struct request *request,
                               struct caller *caller);

/* The engine's methods need their route's priority, and a Gather's target. */
typedef struct call *engine_method(const struct destination *destination, struct request *request,
                                   struct caller *caller);
engine_method run_new, enqueue_new, search_new, list_devices_new;
engine_method put_new, get_new, copy_call_new, delete_new, list_objects_new;

/* Tells each watcher NOT_SERVING and ends its call, which would otherwise hold up a drain. */
void health_end_watches(struct reactor_context *context);
