/* A call that cannot be built until its method's types are known. It holds the request while the
 * catalog finds them, then stands in for the real call, and keeps the types alive beyond it. */
#pragma once

#include "gateway/routing/router.h"

struct typed_context {
    const struct destination *destination;
    struct request *request;
    void *argument;
    struct call *call;     /* The stand-in. What it is sent during `open` reaches the real call. */
    struct schema *schema; /* What keeps `method` alive. */
    const struct proto_method *method; /* NULL if the types are unknown. */
    struct status failure;             /* Why so. */
};

/* Returns the real call, as service.open does, and that must enforce the request's deadline. */
typedef struct call *typed_open_fn(struct typed_context *context, struct caller *caller);

/* Copies `destination`. NULL when memory runs out. */
struct call *typed_call_new(const struct destination *destination, struct request *request,
                            typed_open_fn *open, void *argument, struct caller *caller);

/* For an `open` that cannot do without the types: a call that has ended with the reason. */
struct call *typed_refuse(struct typed_context *context, struct caller *caller);
