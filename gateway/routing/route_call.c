#include "gateway/routing/route_call.h"

#include "gateway/filters/cors.h"
#include "gateway/routing/fanout_route.h"
#include "gateway/routing/field_call.h"
#include "gateway/routing/jwt_call.h"
#include "gateway/routing/placeholder.h"
#include "gateway/routing/route_choice.h"
#include "gateway/routing/split.h"
#include "gateway/routing/typed_call.h"
#include "rpc/codecs/cors.h"
#include "rpc/forward/retry.h"

static struct call *open_admitted(const struct destination *destination, struct request *request,
                                  struct caller *caller);

static struct call *open_with_keys(struct destination *destination, struct request *request,
                                   const struct field_set *fields, struct caller *caller) {
    route_set_keys(destination->route, request, fields);
    struct status refusal = filters_on_fields(
        route_filters(destination->router, destination->route, NULL, NULL), request);
    if (refusal.code != RPC_OK)
        return call_new_ended(destination->router->loop, caller, refusal);
    return open_admitted(destination, request, caller);
}

static ALWAYS_INLINE struct call *open_backend(const struct destination *destination,
                                               struct request *request, struct caller *caller) {
    if (destination->route->action == ROUTE_LOCAL)
        return destination->router->context->open_local(destination, request, caller);
    if (destination_fans_out(destination))
        return fanout_route_open(destination, request, caller);
    struct call *call = target_call_new(&destination->target, request, caller);
    if (call)
        call_set_deadline(call, request->deadline_ns);
    return call;
}

static struct call *open_admitted(const struct destination *destination, struct request *request,
                                  struct caller *caller) {
    if (destination->route->is_placeholder)
        return placeholder_open(destination, request, caller);
    if (request->keys.awaits_fields)
        return field_call_new(destination, request, open_with_keys, caller);
    if (destination_speaks_grpc(destination)) {
        struct status error =
            request_tidy_binary_headers(request, destination_limits(destination)->header_size);
        if (error.code != RPC_OK)
            return call_new_ended(destination->router->loop, caller, error);
    }
    return destination->route->has_mirror ? mirror_open(destination, request, open_backend, caller)
                                          : open_backend(destination, request, caller);
}

struct call *destination_open(const struct destination *destination, struct request *request,
                              struct caller *caller) {
    if (cors_forbids(request) && !destination->route->is_placeholder)
        return call_new_ended(destination->router->loop, caller, cors_refusal(request));
    return open_admitted(destination, request, caller);
}

static struct call *open_action(void *context, struct request *request, struct caller *caller) {
    return open_admitted(((struct typed_context *)context)->destination, request, caller);
}

static struct call *open_codec(struct typed_context *context, struct caller *caller) {
    const struct destination *destination = context->destination;
    const struct codec *codec = context->request->codec;
    if (context->failure.code != RPC_OK)
        return typed_refuse(context, caller);
    struct codec_settings settings = {
        .method = context->method,
        .schema = context->schema,
        .offload = engine_conversions(destination->router->snapshot->engine),
        .message_size = destination_limits(destination)->message_size,
        .json = destination_json(destination),
        .has_many_replies = destination_fans_out(destination) &&
                            destination->route->config->merge.kind == MERGE_STREAM,
        .open = open_action,
        .argument = context};
    return codec->open(&settings, destination->router->loop, context->request, caller);
}

/* A page that the route admits can read the refusal, even if the filters have not run. Any other
 * learns nothing else, such as whether its token is right. */
COLD static struct call *refuse(const struct route_context *route, struct request *request,
                                struct status refusal, struct caller *caller) {
    const struct snapshot *snapshot = route->router->snapshot;
    const struct route_config *config = route->route->config;
    if (config && cors_refuses(snapshot->config, config, request->origin))
        status_replace(&refusal, cors_refusal(request));
    else if (config && request->origin.data)
        request->cors = (uint8_t)cors_find_grant(config, request->origin);
    else if (!route_serves(route->route, request))
        request->cors = route_candidates_grant(snapshot, request);
    return call_new_ended(route->router->loop, caller, refusal);
}

static struct call *open_after_filters(void *route, struct request *request,
                                       struct caller *caller) {
    struct destination destination = destination_of(route, request);
    if (!destination_speaks_grpc(&destination) && request->rest)
        return call_new_ended(
            destination.router->loop, caller,
            codec_refusal(request, RPC_UNIMPLEMENTED, 404,
                          "is routed to an HTTP upstream, so it has no REST path"));
    if (!destination_speaks_grpc(&destination))
        return open_admitted(&destination, request, caller);
    struct status refusal = codec_check(request);
    if (refusal.code != RPC_OK)
        return refuse(route, request, refusal, caller);
    if (!request->codec->open)
        return open_admitted(&destination, request, caller);
    const struct codec *codec = request->codec;
    if (codec->timeout_ns)
        request_limit_time(request, codec->timeout_ns(request));
    if (codec->find_method && (!codec->needs_method || codec->needs_method(request)))
        return typed_call_new(&destination, request, open_codec, NULL, caller);
    return open_codec(&(struct typed_context){.destination = &destination, .request = request},
                      caller);
}

static struct call *open_route(struct router *router, const struct route *route,
                               struct request *request, const struct field_set *fields,
                               struct caller *caller) {
    struct route_context *context = router_accept(router, route, request);
    struct status refusal = route_admit_by_fields(router, route, request, fields);
    if (refusal.code != RPC_OK)
        return refuse(context, request, refusal, caller);
    if (route->split && !refusal.is_relayed) {
        context = router_context_of(router, split_assign(route, request));
        request->observer = &context->observer;
    }
    if (!route->filters)
        return open_after_filters(context, request, caller);
    if (refusal.is_relayed) /* A filter has answered the request. */
        return call_new_ended(router->loop, caller, refusal);
    return filters_open(route_filters(router, route, open_after_filters, context), request, caller);
}

static struct call *open_by_fields(struct destination *placeholder, struct request *request,
                                   const struct field_set *fields, struct caller *caller) {
    struct router *router = placeholder->router;
    return open_route(router, route_choose_by_fields(router->snapshot, request, fields), request,
                      fields, caller);
}

static struct call *open_choice(struct router *router, const struct route *route,
                                struct request *request, struct caller *caller) {
    if (!route->is_placeholder)
        return open_route(router, route, request, NULL, caller);
    struct destination placeholder = destination_of_route(router, route, request);
    return field_call_new(&placeholder, request, open_by_fields, caller);
}

/* The token decides whether any of the routes with `fields` would admit the caller. */
static struct call *choose_again(struct router *router, struct request *request,
                                 struct caller *caller) {
    return open_choice(router, route_choose_by_head(router->snapshot, request), request, caller);
}

OUT_OF_LINE static struct call *open_delayed(struct router *router, const struct route *route,
                                             struct request *request, struct caller *caller) {
    struct text token = route->reads_jwt ? credentials_bearer_token(request) : (struct text){0};
    if (!token.length)
        return open_choice(router, route, request, caller);
    struct verifier verifier = router_verifier(router);
    if (!(request->jwt = verifier_read(&verifier, token, request)))
        return NULL;
    if (request->jwt->state == JWT_UNCHECKED)
        return jwt_call_new(router, request, choose_again, caller);
    return route->config && route->config->fields.count
               ? choose_again(router, request, caller)
               : open_choice(router, route, request, caller);
}

struct call *router_open(struct router *router, struct request *request, struct caller *caller) {
    const struct route *route = route_choose_by_head(router->snapshot, request);
    return route->is_delayed ? open_delayed(router, route, request, caller)
                             : open_route(router, route, request, NULL, caller);
}
