/* Which requests may go to a `grpc` or `local` upstream. */
#pragma once

#include "rpc/call/request.h"

/* A success if the request is a gRPC or JSON call that no web page made. Otherwise the refusal. */
MUST_USE struct status grpc_check_request(const struct request *request);
