/* Decides whether a client's request is sampled, and records its server span. The request's other
 * spans find that one through `request->stats->span`. Use these on the request's reactor. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/trace/span.h"

/* Follows the request's traceparent. Without a valid one, starts a trace with probability `sample`,
 * and gives the request a traceparent. A request that is not sampled is left unchanged. Returns
 * false if memory ran out and the request cannot be used. */
MUST_USE bool server_span_begin(struct tracer *tracer, double sample, struct request *request);

/* Call it once the request's call is done, if it has a span. `route` may be absent. */
void server_span_end(const struct request *request, const struct status *status, struct text route,
                     bool route_speaks_grpc);
