#include "gateway/routing/placeholder.h"

#include "gateway/routing/field_call.h"
#include "gateway/routing/route_call.h"
#include "gateway/routing/route_choice.h"
#include "gateway/routing/split.h"

struct selection {
    struct router *router;
    const struct request *request;
    struct credentials credentials;
    const struct route *best;
    size_t best_score;
};

/* The widest fan-out wins, since the Gather counts its calls. Next comes an upstream whose types
 * are known, since the Gather converts JSON with them. */
static bool consider(const struct route *route, void *argument) {
    struct selection *selection = argument;
    if (!filters_allow(route->filters, &selection->credentials))
        return true;
    struct destination destination =
        destination_of_route(selection->router, route, selection->request);
    size_t score = 0;
    if (destination_speaks_grpc(&destination)) {
        size_t width =
            destination_fans_out(&destination)
                ? subchannel_list_shard_count(destination.target.channel->subchannel_list)
                : 1;
        score = 2 * width + snapshot_has_types(selection->router->snapshot, destination.upstream);
    }
    if (!selection->best || score > selection->best_score) {
        selection->best = route;
        selection->best_score = score;
    }
    return true;
}

const struct route *placeholder_choose(struct router *router, const struct request *request) {
    struct selection selection = {router, request, credentials_of(request), NULL, 0};
    route_visit_candidates(router->snapshot, request, consider, &selection);
    CHECK(selection.best);
    return selection.best->placeholder;
}

static bool consume_token(const struct route *route, void *argument) {
    struct request *request = argument;
    if (!route->config->auth.tokens_file && !route_has_jwt(route->config))
        return true;
    struct credentials credentials = credentials_of(request);
    if (!filters_allow(route->filters, &credentials))
        return true;
    headers_remove(&request->headers, AUTHORIZATION_HEADER);
    request->consumed_token = credentials.token;
    request->has_consumed_token = true;
    return false;
}

void placeholder_admit(const struct router *router, struct request *request) {
    route_visit_candidates(router->snapshot, request, consume_token, request);
}

struct sameness {
    size_t upstream;
    bool holds;
};

static bool has_same_upstream(const struct route *route, void *argument) {
    struct sameness *sameness = argument;
    return sameness->holds = route->config->upstream == sameness->upstream && !route->split;
}

/* The Gather resolved the call's `target` within the placeholder's upstream. */
static struct status check_target(const struct destination *planned,
                                  const struct request *request) {
    struct sameness sameness = {planned->upstream, true};
    if (planned->target.subchannel || planned->target.shard || planned->device.length)
        route_visit_candidates(planned->router->snapshot, request, has_same_upstream, &sameness);
    if (sameness.holds)
        return (struct status){0};
    return status_new(
        RPC_FAILED_PRECONDITION,
        "the call cannot have a target, because its fields or a split choose the upstream");
}

static struct call *open_destination(void *destination, struct request *request,
                                     struct caller *caller) {
    return destination_open(destination, request, caller);
}

static struct call *open_chosen(struct destination *destination, struct request *request,
                                const struct field_set *fields, struct caller *caller) {
    const struct destination planned = *destination;
    struct router *router = planned.router;
    const struct route *route = route_choose_by_fields(router->snapshot, request, fields);
    *destination = destination_of_route(router, route, request);
    destination->target.subchannel = planned.target.subchannel;
    destination->target.shard = planned.target.shard;
    destination->target.wait_for_ready |= planned.target.wait_for_ready;
    destination->device = planned.device;
    struct status refusal = check_target(&planned, request);
    if (refusal.code == RPC_OK)
        refusal = route_admit_by_fields(router, route, request, fields);
    if (refusal.code == RPC_OK && route->split)
        split_assign_destination(destination, request);
    if (refusal.code == RPC_OK && !destination_speaks_grpc(destination))
        refusal = status_new(RPC_UNIMPLEMENTED, "upstream %s does not speak gRPC",
                             destination_name(destination));
    if (refusal.code != RPC_OK)
        return call_new_ended(router->loop, caller, refusal);
    return filters_open(route_filters(router, route, open_destination, destination), request,
                        caller);
}

struct call *placeholder_open(const struct destination *destination, struct request *request,
                              struct caller *caller) {
    return field_call_new(destination, request, open_chosen, caller);
}
