/* The headers of cross-origin resource sharing, as the Fetch standard defines them. They are the
 * same for every codec. gateway/filters/cors.c decides which origins get them. */
#pragma once

#include "rpc/call/request.h"

/* Whether a web page made the request, and no `origins` have admitted it. */
static inline bool cors_forbids(const struct request *request) {
    return request->origin.data && request->cors == CORS_OFF;
}

/* Returns PERMISSION_DENIED, which has HTTP status 403 in every protocol. */
COLD struct status cors_refusal(const struct request *request);

/* Returns the HTTP method that a preflight asks about. Absent for any other client's request. */
struct text cors_preflight_method(const struct request *request);
/* Returns a relayed success that allows the method and the headers that a preflight asks about. */
struct status cors_preflight_answer(const struct request *request);

/* Makes a reply's head state `request->cors`, in place of whatever a backend has stated. */
void cors_add_headers(struct headers *head, const struct request *request);
