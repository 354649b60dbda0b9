#include "gateway/routing/preflight.h"

#include "gateway/filters/cors.h"
#include "rpc/codecs/cors.h"

struct preflight {
    const struct request *request;
    struct text method, header_names; /* Those of the announced request. */
    const struct route_config *best;
    enum cors_grant grant;
};

static enum certainty certainty_of_header(const struct preflight *self,
                                          const struct header_config *wanted) {
    struct text name = text_of(wanted->item.name);
    if (self->header_names.length && text_has_token(self->header_names, name))
        return MAY_HOLD;
    struct text value = text_equals(name, TEXT(":method"))
                            ? self->method
                            : headers_find(&self->request->headers, name);
    return value.data && text_equals(value, text_of(wanted->value)) ? ALWAYS_HOLDS : NEVER_HOLDS;
}

/* Returns false once no later route can be a better answer. */
static bool consider(const struct route_config *route, void *argument) {
    struct preflight *self = argument;
    enum certainty least = route->fields.count ? MAY_HOLD : ALWAYS_HOLDS;
    for (size_t i = 0; i < route->headers.count; i++) {
        enum certainty certainty = certainty_of_header(self, &route->headers.at[i]);
        least = certainty < least ? certainty : least;
    }
    enum cors_grant grant = cors_find_grant(route, self->request->origin);
    if (least != NEVER_HOLDS && grant > self->grant) {
        self->best = route;
        self->grant = grant;
    }
    return least != ALWAYS_HOLDS && self->grant != CORS_LISTED;
}

const struct route_config *preflight_find_route(const struct route_table *table,
                                                const struct request *request) {
    struct text method = cors_preflight_method(request);
    if (!method.data)
        return NULL;
    struct preflight self = {
        .request = request,
        .method = request->rest ? TEXT("POST") : method,
        .header_names = headers_find(&request->headers, TEXT("access-control-request-headers"))};
    route_table_visit(table, request, consider, &self);
    return self.best;
}
