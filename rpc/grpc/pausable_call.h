/* Wraps a call so that its caller can pause the reply. The final status waits behind the data.
 *
 * A compressed reply is also throttled, because inflating can grow it 1000 times. Each small piece
 * is delivered in its own loop step, and only after the previous piece has been credited. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/call/request.h"

/* Calls `open` at once to create the inner call. Returns NULL when memory runs out. */
struct call *pausable_call_new(struct loop *loop, const struct request *request,
                               struct caller *caller,
                               struct call *(*open)(void *argument, struct caller *caller),
                               void *argument);

/* Inserts a pausable call between `inner` and its caller, and returns the call to use from now on.
 * Call it from the on_head that announces compression. It enforces the request's deadline. */
struct call *pausable_call_insert(struct call *inner, const struct request *request);

/* Call it from on_data. The last `unconsumed` bytes of that data will be delivered again. */
void pausable_call_pause(struct call *call, size_t unconsumed);
void pausable_call_resume(struct call *call);
