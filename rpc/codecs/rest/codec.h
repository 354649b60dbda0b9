/* The codec for REST callers. It has no row in the table, because only the descriptors can tell a
 * REST request from plain HTTP. A request gets it from rest_request_bind, before it is routed. */
#pragma once

#include "rpc/codecs/codec.h"
#include "rpc/codecs/rest/binding.h"

/* What the caller sent, for a request that now names its method. It belongs to the request's loop,
 * and it and all that it points to must last until the request's call is done. */
struct rest_request {
    const struct rest_binding *binding;
    struct text method, path, query;

    /* The rest is private. */
    struct string parameters;
    bool has_parameters;
    size_t charge;
};

/* False for a request that can only be in one of the RPC protocols. */
bool rest_may_match(const struct request *request);

/* Returns the HTTP method that a CORS preflight asks about, or else the request's own. */
struct text rest_method_to_match(const struct request *request);

/* Makes `request` a POST to the binding's method, so that whatever applies to a call of that method
 * applies to it. A preflight stays an OPTIONS. Returns false when memory runs out. */
MUST_USE bool rest_request_bind(struct rest_request *rest, struct request *request);
/* `account` is the request's. Accepts a zeroed struct. */
void rest_request_fini(struct rest_request *rest, struct budget_account *account);
