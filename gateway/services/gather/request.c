#include "gateway/services/gather/request.h"

#include "gateway/services/methods.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_METHOD = 1024, QUOTED_SIZE = 100 };

/* Each call gets a copy of the caller's and the defaults' metadata, so the sum is bounded: by this,
 * gRPC's customary limit for one call, times the most calls that a Gather may make. */
enum { METADATA_PER_CALL = 8 << 10 };

/* The request's fields are bounded in the same way. A call has up to seven, and three more for each
 * entry of its metadata. One call may still fill limits.header_size with the smallest entries. */
enum { FIELDS_PER_CALL = 64, HEADER_BYTES_PER_FIELD = 8 };

struct reading {
    struct router *router;
    struct request parent; /* With the deadline that the calls get. */
    struct gather_parser parser;
    size_t metadata_size; /* Of all the calls so far. */
    struct gather_fields defaults;
    enum policy policy;
    bool wait_for_ready;
};

/* Routing. */

static struct status derive_request(struct reading *reading, const struct gather_fields *fields,
                                    struct request *out) {
    struct text method = fields->method;
    if (!method.length)
        return status_new(RPC_INVALID_ARGUMENT,
                          "the call has no method, and nor have the defaults");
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

    struct status status = request_derive(out, &reading->parent, path, &fields->metadata);
    size_t header_size = reading->parser.header_size, size = headers_size(&out->headers);
    if (status.code != RPC_OK)
        return status;
    if (size > header_size)
        return frontend_head_too_large(header_size);
    /* Now, while no call of a broadcast borrows its text. Splitting a list adds to the metadata. */
    status = request_tidy_binary_headers(out, header_size);
    size_t split_size = status.code == RPC_OK ? headers_size(&out->headers) : header_size;
    reading->metadata_size += size_max(split_size, size) - size;
    if ((fields->seconds || fields->nanos) && fields->seconds < INT32_MAX)
        request_limit_time(out, fields->seconds * SECOND + fields->nanos);
    return status;
}

/* The engine refuses a name that is none of its devices. */
static struct status aim_at_devices(struct gather_call *call) {
    struct device_report devices[ENGINE_MOST_DEVICES];
    call->is_broadcast = text_equals(call->target, TEXT("*"));
    if (call->is_broadcast)
        call->width = engine_list_devices(call->destination.router->snapshot->engine, devices);
    else
        call->destination.device = call->target;
    return (struct status){0};
}

/* Counts each server once, and refuses a set of servers that could give a false total. */
static struct status measure_broadcast(struct gather_call *call, enum policy policy) {
    const struct destination *destination = &call->destination;
    const struct endpoint_set *endpoint_set = call->subchannel_list->endpoint_set;
    if (destination->router->snapshot->config->upstreams.at[destination->upstream].lacks_expect &&
        (policy == POLICY_ALL || policy == POLICY_QUORUM))
        return status_new(RPC_FAILED_PRECONDITION,
                          "upstream %s would not notice a server that left DNS; give its discover "
                          "`expect: N`, or `expect: any` if the set is meant to change",
                          destination_name(destination));
    for (const struct endpoint_entry *entry = endpoint_set->entries;
         entry < endpoint_set->entries + endpoint_set->count; entry++) {
        if (entry->may_be_repeat)
            return status_new(RPC_FAILED_PRECONDITION,
                              "%s shares an address with another endpoint, so \"*\" could call one "
                              "server twice",
                              entry->endpoint->label);
        call->width += !entry->is_repeat;
    }
    call->is_broadcast = true;
    return (struct status){0};
}

/* A target only ever chooses among the route's own endpoints: it is never dialled. */
static struct status aim(struct gather_call *call, enum policy policy) {
    struct target *target = &call->destination.target;
    if (!target->channel && text_starts_with(call->request.path, TEXT(ENGINE_PREFIX)))
        return aim_at_devices(call);
    bool is_everyone = text_equals(call->target, TEXT("*"));
    if (call->target.length && target->channel)
        call->subchannel_list = subchannel_list_retain(target->channel->subchannel_list);
    if (is_everyone && target->channel)
        return measure_broadcast(call, policy);
    if (!call->target.length || is_everyone)
        return (struct status){0};
    if (call->subchannel_list &&
        (target->subchannel = subchannel_list_find(call->subchannel_list, call->target)))
        return (struct status){0};
    struct text quoted = text_clip(call->target, QUOTED_SIZE);
    return status_new(RPC_INVALID_ARGUMENT, "the target \"%.*s\" is not an endpoint of upstream %s",
                      TEXT_ARGS(quoted), destination_name(&call->destination));
}

static struct status route_call(struct reading *reading, struct gather_fields *fields,
                                struct gather_call *call) {
    if (fields->fault.code != RPC_OK)
        return status_take(&fields->fault);
    struct status status = derive_request(reading, fields, &call->request);
    if (status.code != RPC_OK)
        return status;
    call->destination = router_find(reading->router, &call->request);
    status = route_admit(reading->router, call->destination.route, &call->request);
    if (status.code != RPC_OK)
        return status;
    if (!destination_speaks_grpc(&call->destination))
        return status_new(RPC_UNIMPLEMENTED, "upstream %s does not speak gRPC",
                          destination_name(&call->destination));
    call->destination.target.wait_for_ready |= reading->wait_for_ready;
    return aim(call, reading->policy);
}

/* Returns how many backend calls it stands for. */
static size_t read_call(struct reading *reading, struct text message, struct gather_call *call) {
    struct gather_fields fields = {0};
    gather_fields_read(&fields, message, &reading->parser);
    gather_fields_fill_in(&fields, &reading->defaults);
    *call = (struct gather_call){.target = fields.target, .form = fields.form, .body = fields.body};
    call->refusal = route_call(reading, &fields, call);
    reading->metadata_size += headers_size(&reading->parent.headers) +
                              headers_size(&fields.metadata) + fields.discarded_size;
    gather_fields_fini(&fields);
    if (call->refusal.code != RPC_OK) { /* The budget may not have been charged for it. */
        request_fini(&call->request);
        call->request = (struct request){0};
    }
    if (call->refusal.code == RPC_OK && !call->is_broadcast &&
        destination_fans_out(&call->destination))
        return call->destination.target.channel->subchannel_list->count;
    return gather_call_result_count(call);
}

/* The request as a whole. */

static struct status too_many(size_t limit) {
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "a Gather makes at most %zu calls (limits.fanout_calls)", limit);
}

static size_t most_fields(const struct limits_config *limits) {
    return limits->fanout_calls * FIELDS_PER_CALL + limits->header_size / HEADER_BYTES_PER_FIELD;
}

static struct status check_parser(const struct reading *reading) {
    if (reading->parser.malformation)
        return status_new(RPC_INVALID_ARGUMENT, "the request is malformed: %s",
                          reading->parser.malformation);
    if (reading->parser.has_too_many_fields)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "the request has over %zu fields (%d for each of limits.fanout_calls)",
                          most_fields(&reading->router->snapshot->config->limits), FIELDS_PER_CALL);
    return (struct status){0};
}

static struct status read_terms(struct reading *reading, struct text message,
                                struct gather_request *out, size_t *call_count) {
    static const enum policy policies[] = {[GatherRequest_Policy_POLICY_UNSPECIFIED] = POLICY_ALL,
                                           [GatherRequest_Policy_ALL] = POLICY_ALL,
                                           [GatherRequest_Policy_TRY] = POLICY_TRY,
                                           [GatherRequest_Policy_PARTIAL] = POLICY_PARTIAL,
                                           [GatherRequest_Policy_FIRST] = POLICY_FIRST,
                                           [GatherRequest_Policy_QUORUM] = POLICY_QUORUM};
    uint64_t policy = 0;
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; gather_parser_next(&reading->parser, &reader, &field);) {
        if (field.number == GatherRequest_calls && field.type == WIRE_BYTES)
            ++*call_count;
        else if (field.number == GatherRequest_defaults && field.type == WIRE_BYTES)
            gather_fields_read(&reading->defaults, field.bytes, &reading->parser);
        else if (field.number == GatherRequest_policy)
            policy = field.value;
        else if (field.number == GatherRequest_quorum)
            out->rules.quorum = (uint32_t)field.value;
        else if (field.number == GatherRequest_wait_for_all)
            out->rules.wait_for_all = field.value;
        else if (field.number == GatherRequest_wait_for_ready)
            reading->wait_for_ready = field.value;
    }
    if (policy >= LENGTH(policies))
        return status_new(RPC_INVALID_ARGUMENT, "there is no policy %" PRId64, (int64_t)policy);
    out->rules.policy = reading->policy = policies[policy];
    return check_parser(reading);
}

static struct status read_request(struct reading *reading, struct text message,
                                  struct gather_request *out) {
    size_t limit = reading->router->snapshot->config->limits.fanout_calls, count = 0, width = 0;
    struct status status = read_terms(reading, message, out, &count);
    if (count > limit) {
        status_fini(&status);
        return too_many(limit);
    }
    if (status.code != RPC_OK)
        return status;
    out->calls = calloc(count + 1, sizeof *out->calls);
    if (!out->calls)
        return status_cannot_hold();
    out->default_body = reading->defaults.body;
    reading->parent.deadline_ns = container_members_deadline(out->rules.policy, &reading->parent);

    size_t most_metadata = limit * METADATA_PER_CALL + reading->parser.header_size;
    struct wire_reader reader = {.rest = message}; /* read_terms has counted these fields. */
    for (struct wire_field field; wire_next(&reader, &field) && width <= limit;) {
        if (field.number != GatherRequest_calls || field.type != WIRE_BYTES)
            continue;
        struct gather_call *call = &out->calls[out->call_count++];
        width += read_call(reading, field.bytes, call);
        out->result_count += gather_call_result_count(call);
        out->is_to_all_devices |= call->is_broadcast && !call->subchannel_list;
        if (reading->metadata_size > most_metadata)
            return status_new(RPC_RESOURCE_EXHAUSTED,
                              "the calls' metadata adds up to over %zu bytes (8 KiB for each of "
                              "limits.fanout_calls)",
                              most_metadata);
        if ((status = check_parser(reading)).code != RPC_OK)
            return status;
    }
    if (width > limit)
        return too_many(limit);
    if (out->rules.policy == POLICY_QUORUM && count && out->rules.quorum > out->result_count)
        return status_new(RPC_INVALID_ARGUMENT, "a quorum of %zu is out of reach of %zu calls",
                          out->rules.quorum, out->result_count);
    return (struct status){0};
}

/* A token that one call's route has consumed must not leave by the open route of another. */
static struct status withhold_tokens(struct gather_request *request, const struct request *parent) {
    struct token_set consumed = {.at = calloc(request->call_count + 1, sizeof *consumed.at)};
    if (!consumed.at)
        return status_cannot_hold();
    if (parent->has_consumed_token)
        consumed.at[consumed.count++] = parent->consumed_token;
    for (size_t i = 0; i < request->call_count; i++)
        if (request->calls[i].request.has_consumed_token)
            consumed.at[consumed.count++] = request->calls[i].request.consumed_token;
    token_set_sort(&consumed);
    for (size_t i = 0; i < request->call_count && consumed.count; i++)
        credentials_remove_tokens(&request->calls[i].request, &consumed);
    free(consumed.at);
    return (struct status){0};
}

struct status gather_request_read(struct gather_request *out, struct text message,
                                  struct router *router, const struct request *parent) {
    const struct limits_config *limits = &router->snapshot->config->limits;
    struct reading reading = {
        .router = router,
        .parent = *parent,
        .parser = {.header_size = limits->header_size, .fields_left = most_fields(limits)}};
    *out = (struct gather_request){0};
    struct status status = read_request(&reading, message, out);
    gather_fields_fini(&reading.defaults);
    return status.code == RPC_OK && router->snapshot->route_table.has_auth
               ? withhold_tokens(out, parent)
               : status;
}

void gather_request_fini(struct gather_request *request) {
    for (size_t i = 0; i < request->call_count; i++) {
        request_fini(&request->calls[i].request);
        status_fini(&request->calls[i].refusal);
        subchannel_list_release(request->calls[i].subchannel_list);
    }
    free(request->calls);
}
