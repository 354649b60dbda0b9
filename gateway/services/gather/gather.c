/* fangate.v1.Fanout: a call container whose members are listed in the request message. */
#include "engine/scheduler/job.h"
#include "gateway/services/gather/json.h"
#include "gateway/services/gather/request.h"
#include "gateway/services/gather/response.h"
#include "gateway/services/methods.h"
#include "rpc/grpc/stream.h"

#include <stdlib.h>

/* The state of one member of the container. */
struct sub_call {
    struct gather_call *call;
    struct destination destination;
    bool is_json;        /* The reply is a google.protobuf.Value. */
    char *endpoint_name; /* The endpoint that the balancer chose, once it is known. */
    int64_t elapsed_ns;
    struct buffer result; /* The encoded Result, once the call has ended. */
};

struct gather {
    struct container container;
    struct replies replies; /* Only collects the replies. */
    struct router *router;
    const struct request *request;
    bool is_stream, has_head;
    size_t message_size;

    struct buffer input; /* Not yet read into `body`. */
    struct unary_request body;
    struct task reading;
    struct slice message; /* `body`, flattened. The calls' payloads point into it. */
    struct gather_request parsed;
    struct gather_tokens tokens;
    struct job *devices_job; /* Finds the devices, for a broadcast to all of them. */
    struct job_owner job_owner;
    struct sub_call *sub_calls;
    size_t sub_call_count;
    int64_t launched_ns;
    struct gather_json json;
};

static struct gather *gather_of(struct container *container) {
    return CONTAINER_OF(container, struct gather, container);
}

static struct gather *gather_of_call(struct call *call) {
    return CONTAINER_OF(call, struct gather, container.call);
}

static struct sub_call *sub_call_of(const struct member *member) {
    return &gather_of(member->container)->sub_calls[member->index];
}

/* Requests. */

/* The slice shares the bytes of the GatherRequest. */
static struct slice body_of(const struct member *member) {
    struct slice body = slice_of(sub_call_of(member)->call->body);
    body.chunk = gather_of(member->container)->message.chunk;
    return body;
}

static struct call *open_typed(struct typed_context *context, struct caller *caller) {
    struct member *member = context->argument;
    struct sub_call *sub_call = sub_call_of(member);
    bool has_json = sub_call->call->form == BODY_JSON;
    sub_call->is_json = context->method != NULL;
    if (sub_call->is_json)
        return gather_json_call_new(&gather_of(member->container)->json, context,
                                    has_json ? body_of(member) : (struct slice){0}, caller);
    if (has_json)
        return typed_refuse(context, caller);
    grpc_send_message(context->call, (struct slice){0});
    call_half_close(context->call);
    return call_has_ended(context->call)
               ? NULL
               : destination_open(context->destination, context->request, caller);
}

static struct call *open_after_filters(void *member, struct request *request,
                                       struct caller *caller) {
    struct sub_call *sub_call = sub_call_of(member);
    return sub_call->call->form == BODY_PAYLOAD
               ? destination_open(&sub_call->destination, request, caller)
               : typed_call_new(&sub_call->destination, request, open_typed, member, caller);
}

static struct call *open_member(struct member *member) {
    struct gather_call *call = sub_call_of(member)->call;
    if (call->rejection.code != RPC_OK)
        return call_new_ended(member->container->call.loop, &member->caller,
                              status_take(&call->rejection));
    return filters_open(route_filters(call->destination.router, call->destination.route,
                                      open_after_filters, member),
                        &call->request, &member->caller);
}

static void feed_member(struct member *member) {
    if (sub_call_of(member)->call->form != BODY_PAYLOAD)
        return;
    grpc_send_message(member->call, body_of(member));
    call_half_close(member->call);
}

/* Results. */

static void record_endpoint(struct member *member) {
    if (member->status.endpoint && !sub_call_of(member)->destination.target.subchannel)
        sub_call_of(member)->endpoint_name = strdup(member->status.endpoint);
}

static struct gather_result result_of(const struct member *member) {
    const struct sub_call *sub_call = sub_call_of(member);
    const struct target *target = &sub_call->destination.target;
    const char *endpoint_name =
        target->subchannel ? target->subchannel->endpoint->name : sub_call->endpoint_name;
    if (!endpoint_name && target->shard)
        endpoint_name = subchannel_group_at(target->shard, 0)->endpoint->shard;
    return (struct gather_result){
        .index = (size_t)(sub_call->call - gather_of(member->container)->parsed.calls),
        .target = endpoint_name                         ? text_of(endpoint_name)
                  : sub_call->destination.device.length ? sub_call->destination.device
                                                        : sub_call->call->target,
        .status = &member->status,
        .elapsed_ns = sub_call->elapsed_ns,
        .is_cancelled = member->state == MEMBER_CANCELLED};
}

static void deliver(struct gather *self, struct buffer *message) {
    struct call *call = &self->container.call;
    if (!self->has_head)
        grpc_deliver_head(call);
    self->has_head = true;
    grpc_deliver_prefix(call, message->length);
    call_deliver_buffer(call, message);
}

static void append_or_fail(struct gather *self, struct buffer *into, struct string *string) {
    if (!buffer_add_string(into, string))
        call_fail_no_memory(&self->container.call);
}

static void record_result(struct member *member) {
    struct gather *self = gather_of(member->container);
    struct sub_call *sub_call = sub_call_of(member);
    struct buffer *reply = replies_message(&self->replies, member);
    enum body_form form = member->status.code != RPC_OK ? BODY_NONE
                          : sub_call->is_json           ? BODY_JSON
                                                        : BODY_PAYLOAD;
    if (form == BODY_NONE)
        buffer_clear(reply);
    sub_call->elapsed_ns = loop_now(self->router->loop) - self->launched_ns;
    struct gather_result result = result_of(member);
    struct string outcome = {0};
    gather_add_result(&outcome, &result, form, reply->length);
    append_or_fail(self, &sub_call->result, &outcome);
    buffer_splice(&sub_call->result, reply);
    if (self->is_stream)
        deliver(self, &sub_call->result);
}

static const char *label_of(const struct member *member) {
    const char *label = target_label(&sub_call_of(member)->destination.target);
    return label ? label : "the backend";
}

static void on_member_head(struct member *member, const struct headers *head) {
    replies_on_head(&gather_of(member->container)->replies, member, head,
                    &sub_call_of(member)->call->request);
}

static void on_member_data(struct member *member, struct slice data) {
    replies_on_data(&gather_of(member->container)->replies, member, data, label_of(member));
}

static void on_member_result(struct member *member) {
    struct gather *self = gather_of(member->container);
    record_endpoint(member);
    replies_on_result(&self->replies, member, label_of(member));
    record_result(member);
}

static struct status results_too_large(size_t message_size) {
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "the results exceed %zu bytes (limits.message_size); GatherStream sends them "
                      "one at a time",
                      message_size);
}

static void deliver_response(struct gather *self, struct status *status) {
    struct buffer response = {.account = self->request->account};
    struct string framing = {0};
    for (size_t i = 0; i < self->sub_call_count; i++) {
        wire_add_length(&framing, GatherResponse_results, self->sub_calls[i].result.length);
        append_or_fail(self, &response, &framing);
        buffer_splice(&response, &self->sub_calls[i].result);
    }
    gather_add_counts(&framing, &self->container);
    append_or_fail(self, &response, &framing);
    if (response.length > self->message_size)
        *status = results_too_large(self->message_size);
    else
        deliver(self, &response);
    buffer_clear(&response);
}

static void on_finish(struct container *container, struct status *status) {
    struct gather *self = gather_of(container);
    for (size_t i = 0; i < container->member_count; i++) {
        if (container->members[i].state == MEMBER_CANCELLED) {
            record_endpoint(&container->members[i]);
            record_result(&container->members[i]);
        }
    }
    if (status->code != RPC_OK)
        gather_add_details(status, container, result_of);
    else if (!self->is_stream)
        deliver_response(self, status);
}

/* The call. */

static void select_next_shard(struct target *target, struct subchannel_list *list, size_t *shard) {
    while (!list->shards && list->endpoint_set->entries[*shard].is_duplicate)
        ++*shard;
    target_select_shard(target, list, (*shard)++);
}

static bool list_sub_calls(struct gather *self) {
    size_t count = self->parsed.result_count;
    self->sub_calls = calloc(count + 1, sizeof *self->sub_calls);
    if (!self->sub_calls)
        return false;
    struct device_report devices[ENGINE_MAX_DEVICES];
    size_t device_count =
        self->devices_job ? engine_list_devices(self->router->snapshot->engine, devices) : 0;
    for (struct gather_call *call = self->parsed.calls; self->sub_call_count < count; call++) {
        for (size_t i = 0, shard = 0; i < call->result_count; i++) {
            struct sub_call *sub_call = &self->sub_calls[self->sub_call_count++];
            *sub_call = (struct sub_call){.call = call,
                                          .destination = call->destination,
                                          .result.account = self->request->account};
            if (call->is_broadcast && call->subchannels)
                select_next_shard(&sub_call->destination.target, call->subchannels, &shard);
            else if (call->is_broadcast && i < device_count)
                sub_call->destination.device = text_of(devices[i].name);
        }
    }
    return replies_init(&self->replies, &self->container, MERGE_CONCAT, count, self->message_size,
                        self->request->account);
}

static void launch(struct gather *self);

static void on_devices_listed(struct job_owner *job_owner, struct status *status) {
    struct gather *self = CONTAINER_OF(job_owner, struct gather, job_owner);
    if (status->code == RPC_OK)
        launch(self);
    else
        call_end(&self->container.call, status_take(status));
}

/* Once the devices are found, `launch` parses the request again. */
static void find_devices(struct gather *self) {
    gather_request_fini(&self->parsed);
    self->parsed = (struct gather_request){0};
    self->job_owner.on_done = on_devices_listed;
    self->devices_job =
        job_new(self->router->snapshot->engine, self->router->loop, JOB_LIST_DEVICES);
    if (self->devices_job)
        job_start(self->devices_job, &self->job_owner);
    else
        call_fail_no_memory(&self->container.call);
}

static void on_tokens_verified(struct gather_tokens *tokens, struct status status) {
    struct gather *self = CONTAINER_OF(tokens, struct gather, tokens);
    if (status.code == RPC_OK)
        launch(self);
    else
        call_end(&self->container.call, status);
}

/* Once the tokens are verified, `launch` parses the request again. */
static void verify_tokens(struct gather *self) {
    gather_request_fini(&self->parsed);
    self->parsed = (struct gather_request){0};
    self->tokens.on_verified = on_tokens_verified;
    gather_tokens_verify(&self->tokens, self->router, self->request);
}

static void launch(struct gather *self) {
    struct call *call = &self->container.call;
    if (call_has_ended(call))
        return;
    struct status status = buffer_flatten(&self->body.reader.message, &self->message)
                               ? gather_request_read(&self->parsed, slice_text(self->message),
                                                     self->router, self->request, &self->tokens)
                               : status_no_memory();
    if (gather_tokens_need_verifying(&self->tokens)) {
        status_fini(&status);
        verify_tokens(self);
    } else if (self->parsed.targets_all_devices && !self->devices_job) {
        status_fini(&status);
        find_devices(self);
    } else if (status.code != RPC_OK) {
        call_end(call, status);
    } else if (!list_sub_calls(self)) {
        call_fail_no_memory(call);
    } else {
        self->json.message_size = self->message_size;
        self->container.rules = self->parsed.rules;
        self->launched_ns = loop_now(call->loop);
        call_set_deadline(call, NEVER); /* The members' deadlines take over. */
        self->replies.on_too_large = self->is_stream ? NULL : results_too_large;
        container_launch(&self->container, self->sub_call_count);
        container_set_cutoff(&self->container, self->request);
    }
}

static bool is_compressed(const struct gather *self) {
    return self->body.reader.encoding == GRPC_ENCODING_ZLIB;
}

static void schedule_reading(struct gather *self) {
    (is_compressed(self) ? loop_defer_step : loop_defer)(self->router->loop, &self->reading);
}

/* Runs as a task, because a Gather with no calls replies at once, which call_send must not do. */
static void read_input(struct task *task) {
    struct gather *self = CONTAINER_OF(task, struct gather, reading);
    struct call *call = &self->container.call;
    struct slice piece = buffer_next(&self->input, (struct slice){0});
    if (is_compressed(self))
        piece.length = size_min(piece.length, GRPC_COMPRESSED_STEP_SIZE);
    unary_request_add(&self->body, call, piece);
    buffer_drop(&self->input, piece.length);
    if (self->input.length && !call_has_ended(call))
        schedule_reading(self);
    else if (call->state == CALL_HALF_CLOSED && unary_request_end(&self->body, call))
        launch(self);
}

static void gather_send(struct call *call, struct slice data) {
    if (buffer_add(&gather_of_call(call)->input, data))
        schedule_reading(gather_of_call(call));
    else
        call_fail_no_memory(call);
}

static void gather_half_close(struct call *call) {
    schedule_reading(gather_of_call(call));
}

/* The Gather's counts replace those of any fan-out among its calls. */
static void gather_stop(struct call *call) {
    const struct container *container = &gather_of_call(call)->container;
    struct request_stats *stats = gather_of_call(call)->request->stats;
    enum policy policy = container->rules.policy;
    stats->succeeded = container->successes.length;
    stats->total = container->outstanding ? 0 : container->member_count;
    stats->is_degraded |=
        container->failures.length && policy != POLICY_FIRST && policy != POLICY_QUORUM;
    gather_tokens_cancel(&gather_of_call(call)->tokens);
    container_stop(call);
}

static void gather_free(struct call *call) {
    struct gather *self = gather_of_call(call);
    for (size_t i = 0; i < self->sub_call_count; i++) {
        buffer_clear(&self->sub_calls[i].result);
        free(self->sub_calls[i].endpoint_name);
    }
    free(self->sub_calls);
    job_release(self->devices_job, &(struct status){.code = RPC_CANCELLED});
    gather_json_fini(&self->json);
    replies_fini(&self->replies);
    container_fini(&self->container);
    gather_request_fini(&self->parsed);
    gather_tokens_fini(&self->tokens);
    task_cancel(&self->reading);
    buffer_clear(&self->input);
    grpc_reader_fini(&self->body.reader);
    free(self);
}

struct call *gather_new(const struct destination *destination, struct request *request,
                        struct caller *caller) {
    static const struct call_ops call_ops = {.send = gather_send,
                                             .half_close = gather_half_close,
                                             .stop = gather_stop,
                                             .free = gather_free};
    static const struct container_ops ops = {.open = open_member,
                                             .feed = feed_member,
                                             .on_head = on_member_head,
                                             .on_data = on_member_data,
                                             .on_result = on_member_result,
                                             .on_finish = on_finish};
    struct router *router = destination->router;
    size_t message_size = router->snapshot->config->limits.message_size;
    struct gather *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct gather){
        .router = router,
        .request = request,
        .is_stream = text_equals(request->path, TEXT(FANOUT_PREFIX "GatherStream")),
        .message_size = message_size,
        .input.account = request->account,
        .reading.run = read_input,
        .body.reader = {.message_size = message_size,
                        .encoding = grpc_encoding_of(&request->headers),
                        .message = {.account = request->account, .is_contiguous = true}}};
    container_init(&self->container, &call_ops, &ops, (struct container_rules){0}, router->loop,
                   caller);
    call_set_deadline(&self->container.call, request->deadline_ns);
    usage_expect_end(request->usage);
    struct status rejection = grpc_check_encoding(&request->headers);
    if (rejection.code != RPC_OK)
        call_end(&self->container.call, rejection);
    return &self->container.call;
}
