/* A call that needs its method's descriptors. It buffers the request while the schema cache finds
 * them, then opens an inner call and forwards to it. It keeps the schema until the inner call is
 * done. */
#pragma once

#include "gateway/routing/router.h"

struct typed_context {
    const struct destination *destination;
    struct request *request;
    void *argument;
    struct call *call; /* The typed call. Bytes sent to it during `open` reach the inner call. */
    struct schema *schema;             /* Owns `method`. */
    const struct proto_method *method; /* NULL if the method's descriptors are unavailable. */
    struct status failure;             /* The reason, if `method` is NULL. */
};

/* Returns the inner call, as call_open_fn does. That call must enforce the request's deadline. */
typedef struct call *typed_open_fn(struct typed_context *context, struct caller *caller);

/* Copies `destination`. Returns NULL when memory runs out. */
struct call *typed_call_new(const struct destination *destination, struct request *request,
                            typed_open_fn *open, void *argument, struct caller *caller);

static inline struct json_style destination_json(const struct destination *destination) {
    const struct route_config *route = destination->route->config;
    return route ? route->json.style : (struct json_style){0};
}

/* For an `open` that got no method: returns a call that has ended with `context->failure`. */
struct call *typed_refuse(struct typed_context *context, struct caller *caller);
