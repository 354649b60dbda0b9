/* Stands in front of a call, and holds its reply back, with the ending behind it, for as long as
 * its caller has paused it. It also meters out a compressed stream: a window of such bytes can grow
 * a thousandfold, so each small piece is passed on in a step of its own, and only once the last has
 * been credited. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/call/request.h"

/* `open` makes the inner call, at once. NULL when memory runs out. */
struct call *pausable_call_new(struct loop *loop, const struct request *request,
                               struct caller *caller,
                               struct call *(*open)(void *argument, struct caller *caller),
                               void *argument);

/* From `inner`'s on_head, when that announces compression: puts a pacer between the call and its
 * caller, and returns the call to use from now on. It keeps the request's deadline. */
struct call *pausable_call_insert(struct call *inner, const struct request *request);

/* From on_data. That many bytes at the end of the data were not taken, and will come again. */
void pausable_call_pause(struct call *call, size_t unconsumed);
void pausable_call_resume(struct call *call);
