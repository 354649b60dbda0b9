/* The methods of the built-in services. local.c maps each path to one of them. */
#pragma once

#include "gateway/routing/router.h"

#define FANOUT_PREFIX "/fangate.v1.Fanout/"
#define ENGINE_PREFIX "/fangate.v1.Engine/"
#define OBJECTS_PREFIX "/fangate.v1.Objects/"

/* Returns as call_open_fn does. The call enforces the request's deadline itself. */
typedef struct call *method_open_fn(const struct destination *destination, struct request *request,
                                    struct caller *caller);

method_open_fn health_new, reflection_new, gather_new;
method_open_fn put_new, get_new, delete_new, list_objects_new;
extern const struct step_method run_method, enqueue_method, search_method, list_devices_method,
    copy_method;

/* Sends NOT_SERVING on each Health.Watch call and ends the call, so that a drain can finish. */
void health_end_watches(struct reactor_context *context);
