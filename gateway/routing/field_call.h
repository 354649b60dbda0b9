/* A call that needs fields of its first message, to choose its route or to find its keys. It finds
 * the message's type, holds the request until it has read the fields, then opens an inner call and
 * sends it the request unchanged. Where a stream's later messages could get round a guarded route,
 * it holds and checks each of those too. */
#pragma once

#include "gateway/routing/router.h"

/* Returns the inner call, as call_open_fn does. That call must enforce the request's deadline.
 * `destination` is the field call's own copy, which may be changed and outlives the inner call. */
typedef struct call *field_open_fn(struct destination *destination, struct request *request,
                                   const struct field_set *fields, struct caller *caller);

/* Reads the fields that the destination's route needs, or all the candidates if it is a
 * placeholder. Copies `destination`, and retains its router. Returns NULL when memory runs out. */
struct call *field_call_new(const struct destination *destination, struct request *request,
                            field_open_fn *open, struct caller *caller);
