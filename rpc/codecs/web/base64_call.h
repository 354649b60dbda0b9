/* Adds the text form to a gRPC-Web call: base64 around the reply, and around the request too. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/call/request.h"

/* Inserts the call between `inner`, which has not started, and its caller. Returns the call to use
 * from now on. */
struct call *base64_call_insert(struct call *inner, const struct request *request,
                                bool is_request_base64);
