#include "gateway/services/gather/request.h"

#include "gateway/routing/split.h"
#include "gateway/services/methods.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_METHOD = 1024 };

/* Each call copies the caller's and the defaults' metadata, so the total is limited to this size
 * times limits.fanout_calls. The size is gRPC's customary limit for one call. */
enum { METADATA_PER_CALL = 8 << 10 };

/* The number of fields is limited in the same way. A call has up to seven, plus three for each
 * metadata entry. One call may still fill limits.header_size with the smallest entries. */
enum { FIELDS_PER_CALL = 64, HEADER_BYTES_PER_FIELD = 8 };

struct parse_state {
    struct router *router;
    struct gather_tokens *tokens;
    struct request parent; /* A shallow copy, with the deadline that the calls get. */
    struct gather_parser parser;
    size_t metadata_size; /* Of all the calls so far. */
    struct gather_fields defaults;
    enum policy policy;
    bool wait_for_ready;
};

/* Routing. */

static struct status derive_request(struct parse_state *state, const struct gather_fields *fields,
                                    struct request *out) {
    struct text method = fields->method;
    if (!method.length)
        return status_new(RPC_INVALID_ARGUMENT, "the call has no method, even in `defaults`");
    if (method.length > LONGEST_METHOD)
        return status_invalid("the method", method, "is over 1024 bytes");
    if (!text_is_made_of(method, "/._-"))
        return status_invalid("the method", method, "is not of the form /package.Service/Method");
    char storage[LONGEST_METHOD + 1] = "/"; /* grpcurl's users leave the slash out. */
    bool has_slash = method.data[0] == '/';
    memcpy(storage + !has_slash, method.data, method.length);
    struct text path = {storage, method.length + !has_slash};
    if (text_starts_with(path, TEXT(FANOUT_PREFIX)))
        return status_invalid("the method", method, "is itself a Gather, which cannot be nested");
    if (fields->seconds < 0 || fields->nanos < 0)
        return status_new(RPC_INVALID_ARGUMENT, "the call's timeout is negative");

    struct status status = request_derive(out, &state->parent, path, &fields->metadata);
    size_t header_size = state->parser.header_size, size = headers_size(&out->headers);
    if (status.code != RPC_OK)
        return status;
    if (size > header_size)
        return frontend_head_too_large(header_size);
    /* Do this now, before the calls of a broadcast borrow the headers' text. Splitting a list makes
     * the metadata larger. */
    status = request_tidy_binary_headers(out, header_size);
    size_t split_size = status.code == RPC_OK ? headers_size(&out->headers) : header_size;
    state->metadata_size += size_max(split_size, size) - size;
    if ((fields->seconds || fields->nanos) && fields->seconds < INT32_MAX)
        request_limit_time(out, fields->seconds * SECOND + fields->nanos);
    return status;
}

/* The engine rejects an unknown device name later. */
static struct status resolve_device_target(struct gather_call *call) {
    struct device_report devices[ENGINE_MAX_DEVICES];
    call->is_broadcast = text_equals(call->target, TEXT("*"));
    if (call->is_broadcast)
        call->result_count =
            engine_list_devices(call->destination.router->snapshot->engine, devices);
    else
        call->destination.device = call->target;
    return (struct status){0};
}

/* Counts each shard or server once. Rejects an endpoint set that could omit or repeat a server. */
static struct status count_broadcast(struct gather_call *call, enum policy policy) {
    const struct destination *destination = &call->destination;
    const struct endpoint_set *endpoint_set = call->subchannels->endpoint_set;
    if (destination->router->snapshot->config->upstreams.at[destination->upstream].lacks_expect &&
        (policy == POLICY_ALL || policy == POLICY_QUORUM))
        return status_new(RPC_FAILED_PRECONDITION,
                          "upstream %s would not notice a server that left DNS; give its discover "
                          "`expect: N`, or `expect: any` if the set is meant to change",
                          destination_name(destination));
    size_t count = call->subchannels->named_shard_count;
    for (size_t i = 0; !call->subchannels->shards && i < endpoint_set->count; i++) {
        const struct endpoint_entry *entry = &endpoint_set->entries[i];
        if (entry->may_be_duplicate)
            return status_new(RPC_FAILED_PRECONDITION,
                              "%s shares an address with another endpoint, so \"*\" could call one "
                              "server twice",
                              entry->endpoint->label);
        count += !entry->is_duplicate;
    }
    call->is_broadcast = true;
    call->result_count = count;
    return (struct status){0};
}

/* A target only selects among the route's shards and endpoints. It is never used as an address. */
static struct status resolve_target(struct gather_call *call, enum policy policy) {
    struct target *target = &call->destination.target;
    if (!target->channel && text_starts_with(call->request.path, TEXT(ENGINE_PREFIX)))
        return resolve_device_target(call);
    bool is_broadcast = text_equals(call->target, TEXT("*"));
    if (call->target.length && target->channel)
        call->subchannels = subchannel_list_retain(target->channel->subchannel_list);
    if (is_broadcast && target->channel)
        return count_broadcast(call, policy);
    if (!call->target.length || is_broadcast)
        return (struct status){0};
    if (call->subchannels &&
        ((target->shard = subchannel_list_find_shard(call->subchannels, call->target)) ||
         (target->subchannel = subchannel_list_find(call->subchannels, call->target))))
        return (struct status){0};
    return status_new(RPC_INVALID_ARGUMENT, "the target \"%.*s\" is not %s of upstream %s",
                      TEXT_ARGS(text_clip(call->target, 100)),
                      call->subchannels && call->subchannels->shards ? "a shard or an endpoint"
                                                                     : "an endpoint",
                      destination_name(&call->destination));
}

static struct status route_call(struct parse_state *state, struct gather_fields *fields,
                                struct gather_call *call) {
    if (fields->error.code != RPC_OK)
        return status_take(&fields->error);
    struct status status = derive_request(state, fields, &call->request);
    if (status.code != RPC_OK)
        return status;
    call->request.keys = (struct request_keys){0}; /* They are those of the Gather's own route. */
    call->destination = router_find(state->router, &call->request);
    if (call->destination.route->reads_jwt) {
        if (!gather_tokens_attach(state->tokens, state->router, &call->request))
            return status_no_memory();
        call->destination = router_find(state->router, &call->request); /* It may now differ. */
    }
    status = route_admit(state->router, call->destination.route, &call->request);
    if (status.code != RPC_OK)
        return status;
    if (call->destination.route->split) {
        if (call->target.length && !text_equals(call->target, TEXT("*")))
            return status_new(
                RPC_FAILED_PRECONDITION,
                "the call cannot name a target, because a split chooses its upstream");
        split_assign_destination(&call->destination, &call->request);
    }
    if (!destination_speaks_grpc(&call->destination))
        return status_new(RPC_UNIMPLEMENTED, "upstream %s does not speak gRPC",
                          destination_name(&call->destination));
    call->destination.target.wait_for_ready |= state->wait_for_ready;
    return resolve_target(call, state->policy);
}

/* Returns the number of backend calls that this call will make. */
static size_t read_call(struct parse_state *state, struct text message, struct gather_call *call) {
    struct gather_fields fields = {0};
    gather_fields_read(&fields, message, &state->parser);
    gather_fields_apply_defaults(&fields, &state->defaults);
    *call = (struct gather_call){
        .target = fields.target, .result_count = 1, .form = fields.form, .body = fields.body};
    call->rejection = route_call(state, &fields, call);
    state->metadata_size += headers_size(&state->parent.headers) + headers_size(&fields.metadata) +
                            fields.discarded_size;
    gather_fields_fini(&fields);
    if (call->rejection.code != RPC_OK) { /* Its memory may not be charged to the budget. */
        request_fini(&call->request);
        call->request = (struct request){0};
    }
    if (call->rejection.code == RPC_OK && !call->is_broadcast &&
        destination_fans_out(&call->destination))
        return subchannel_list_shard_count(call->destination.target.channel->subchannel_list);
    return call->result_count;
}

/* The request as a whole. */

static struct status too_many_calls(size_t limit) {
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "a Gather makes at most %zu calls (limits.fanout_calls)", limit);
}

static size_t max_fields(const struct limits_config *limits) {
    return limits->fanout_calls * FIELDS_PER_CALL + limits->header_size / HEADER_BYTES_PER_FIELD;
}

static struct status check_parser(const struct parse_state *state) {
    if (state->parser.error)
        return status_new(RPC_INVALID_ARGUMENT, "the request is malformed: %s",
                          state->parser.error);
    if (state->parser.has_too_many_fields)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "the request has over %zu fields (%d for each of limits.fanout_calls)",
                          max_fields(&state->router->snapshot->config->limits), FIELDS_PER_CALL);
    return (struct status){0};
}

static struct status read_options(struct parse_state *state, struct text message,
                                  struct gather_request *out, size_t *call_count) {
    static const enum policy policies[] = {[GatherRequest_Policy_POLICY_UNSPECIFIED] = POLICY_ALL,
                                           [GatherRequest_Policy_ALL] = POLICY_ALL,
                                           [GatherRequest_Policy_TRY] = POLICY_TRY,
                                           [GatherRequest_Policy_PARTIAL] = POLICY_PARTIAL,
                                           [GatherRequest_Policy_FIRST] = POLICY_FIRST,
                                           [GatherRequest_Policy_QUORUM] = POLICY_QUORUM};
    uint64_t policy = 0;
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; gather_parser_next(&state->parser, &reader, &field);) {
        if (field.number == GatherRequest_calls && field.type == WIRE_BYTES)
            ++*call_count;
        else if (field.number == GatherRequest_defaults && field.type == WIRE_BYTES)
            gather_fields_read(&state->defaults, field.bytes, &state->parser);
        else if (field.number == GatherRequest_policy)
            policy = field.value;
        else if (field.number == GatherRequest_quorum)
            out->rules.quorum = (uint32_t)field.value;
        else if (field.number == GatherRequest_wait_for_all)
            out->rules.wait_for_all = field.value;
        else if (field.number == GatherRequest_wait_for_ready)
            state->wait_for_ready = field.value;
    }
    if (policy >= LENGTH(policies))
        return status_new(RPC_INVALID_ARGUMENT, "there is no policy %" PRId64, (int64_t)policy);
    out->rules.policy = state->policy = policies[policy];
    return check_parser(state);
}

static struct status read_request(struct parse_state *state, struct text message,
                                  struct gather_request *out) {
    size_t limit = state->router->snapshot->config->limits.fanout_calls, count = 0, total = 0;
    struct status status = read_options(state, message, out, &count);
    if (count > limit) {
        status_fini(&status);
        return too_many_calls(limit);
    }
    if (status.code != RPC_OK)
        return status;
    out->calls = calloc(count + 1, sizeof *out->calls);
    if (!out->calls)
        return status_no_memory();
    out->default_body = state->defaults.body;
    state->parent.deadline_ns = container_members_deadline(out->rules.policy, &state->parent);

    size_t max_metadata = limit * METADATA_PER_CALL + state->parser.header_size;
    struct wire_reader reader = {.rest = message}; /* read_options has counted these fields. */
    for (struct wire_field field; wire_next(&reader, &field) && total <= limit;) {
        if (field.number != GatherRequest_calls || field.type != WIRE_BYTES)
            continue;
        struct gather_call *call = &out->calls[out->call_count++];
        total += read_call(state, field.bytes, call);
        out->result_count += call->result_count;
        out->targets_all_devices |= call->is_broadcast && !call->subchannels;
        if (state->metadata_size > max_metadata)
            return status_new(RPC_RESOURCE_EXHAUSTED,
                              "the calls' metadata adds up to over %zu bytes (8 KiB for each of "
                              "limits.fanout_calls)",
                              max_metadata);
        if ((status = check_parser(state)).code != RPC_OK)
            return status;
    }
    if (total > limit)
        return too_many_calls(limit);
    if (out->rules.policy == POLICY_QUORUM && count && out->rules.quorum > out->result_count)
        return status_new(RPC_INVALID_ARGUMENT, "a quorum of %zu is out of reach of %zu calls",
                          out->rules.quorum, out->result_count);
    return (struct status){0};
}

static bool forwards_token(const struct gather_call *call) {
    const struct route *route = call->destination.route;
    return route && route->config && !route->is_placeholder &&
           route->config->auth.jwt.forwards_token;
}

/* A token that one call's route consumed must not be forwarded by another call's open route. */
static struct status withhold_tokens(struct gather_request *request, const struct request *parent) {
    struct token_set consumed = {.at = calloc(request->call_count + 1, sizeof *consumed.at)};
    if (!consumed.at)
        return status_no_memory();
    if (parent->has_consumed_token)
        consumed.at[consumed.count++] = parent->consumed_token;
    for (size_t i = 0; i < request->call_count; i++)
        if (request->calls[i].request.has_consumed_token)
            consumed.at[consumed.count++] = request->calls[i].request.consumed_token;
    token_set_sort(&consumed);
    for (size_t i = 0; i < request->call_count && consumed.count; i++)
        if (!forwards_token(&request->calls[i]))
            credentials_remove_tokens(&request->calls[i].request, &consumed);
    free(consumed.at);
    return (struct status){0};
}

struct status gather_request_read(struct gather_request *out, struct text message,
                                  struct router *router, const struct request *parent,
                                  struct gather_tokens *tokens) {
    const struct limits_config *limits = &router->snapshot->config->limits;
    struct parse_state state = {
        .router = router,
        .tokens = tokens,
        .parent = *parent,
        .parser = {.header_size = limits->header_size, .fields_left = max_fields(limits)}};
    *out = (struct gather_request){0};
    struct status status = read_request(&state, message, out);
    gather_fields_fini(&state.defaults);
    return status.code == RPC_OK && router->snapshot->route_table.has_auth
               ? withhold_tokens(out, parent)
               : status;
}

void gather_request_fini(struct gather_request *request) {
    for (size_t i = 0; i < request->call_count; i++) {
        request_fini(&request->calls[i].request);
        status_fini(&request->calls[i].rejection);
        subchannel_list_release(request->calls[i].subchannels);
    }
    free(request->calls);
}
