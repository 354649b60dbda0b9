/* Which HTTP requests are JSON calls, and which of their headers are gRPC metadata. */
#pragma once

#include "rpc/call/request.h"

/* Whether this is a POST of JSON, or a bare `curl -d`, to what could be a method's path. */
bool json_is_call(const struct request *request);

/* A success, or why a JSON call must be refused. */
MUST_USE struct status json_check_call(const struct request *request);

/* Adds those of a gRPC reply's fields that are the application's, and not the protocol's. */
void json_add_metadata(struct headers *out, const struct headers *from);
