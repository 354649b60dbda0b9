#include "rpc/fanout/fanout.h"

#include "rpc/base/memory.h"
#include "rpc/call/usage.h"
#include "rpc/fanout/coverage.h"
#include "rpc/forward/retry.h"
#include "rpc/grpc/stream.h"

enum { SMALL_MESSAGE = 4096 };

struct fanout {
    struct container container;
    struct merge merge;
    struct merge_plan fields;
    struct offload *offload;
    struct schema *schema;
    struct target target;
    struct subchannel_list *subchannels;
    struct request request; /* The members borrow this copy. */
    int64_t deadline_ns;    /* For the whole call. The members' deadline may be sooner. */
    struct unary_request body;
    struct buffer framed;       /* The prefixed message, until every member has been sent it. */
    struct coverage coverage[]; /* One for each member. */
};

static struct fanout *fanout_of(struct container *container) {
    return CONTAINER_OF(container, struct fanout, container);
}

static struct fanout *fanout_of_call(struct call *call) {
    return CONTAINER_OF(call, struct fanout, container.call);
}

static struct subchannel *subchannel_of(const struct member *member) {
    return subchannel_list_at(fanout_of(member->container)->subchannels, member->index);
}

static struct call *open_member(struct member *member) {
    struct fanout *self = fanout_of(member->container);
    struct target target = self->target;
    target.subchannel = subchannel_of(member);
    struct call *call = target_call_new(&target, &self->request, &member->caller);
    if (call)
        call_set_deadline(call, self->request.deadline_ns);
    return call;
}

static void feed_member(struct member *member) {
    struct fanout *self = fanout_of(member->container);
    call_send_buffer(member->call, &self->framed);
    if (self->container.call.state == CALL_HALF_CLOSED)
        call_half_close(member->call);
    if (member->index + 1 == self->container.member_count)
        buffer_clear(&self->framed);
}

static void on_member_head(struct member *member, const struct headers *head) {
    struct fanout *self = fanout_of(member->container);
    merge_on_head(&self->merge, member, head, &self->request);
}

static void on_member_data(struct member *member, struct slice data) {
    merge_on_data(&fanout_of(member->container)->merge, member, data,
                  subchannel_of(member)->endpoint->label);
}

static void on_member_result(struct member *member) {
    struct fanout *self = fanout_of(member->container);
    const char *label = subchannel_of(member)->endpoint->label;
    merge_on_result(&self->merge, member, label);
    struct coverage coverage = coverage_read(&member->status);
    self->coverage[member->index] = coverage;
    if (coverage.is_degraded && self->container.rules.policy == POLICY_ALL)
        coverage_reject(&member->status, coverage, label);
}

static bool is_ready(struct container *container) {
    struct fanout *self = fanout_of(container);
    if (merge_is_ready(&self->merge, self->offload, self->schema))
        return true;
    /* Restore the deadline for the merge, unless it has passed and the policy accepted that. */
    if (self->deadline_ns > loop_now(container->call.loop))
        call_set_deadline(&container->call, self->deadline_ns);
    return false;
}

static void on_finish(struct container *container, struct status *status) {
    struct fanout *self = fanout_of(container);
    struct coverage_report report = {0};
    for (size_t i = 0; i < container->member_count; i++) {
        const struct member *member = &container->members[i];
        coverage_add(&report, member, self->coverage[i], subchannel_of(member)->endpoint->name);
    }
    if (status->code == RPC_OK)
        merge_finish(&self->merge, status);
    struct request_stats *stats = self->request.stats;
    stats->succeeded = report.sum.succeeded;
    stats->total = report.sum.total;
    stats->is_degraded |= coverage_is_degraded(&report, container->rules.policy);
    coverage_write(&report, container->rules.policy, status);
}

/* Flattens a small message, because every member pays a cost for each piece. */
static bool frame_message(struct fanout *self) {
    struct buffer *message = &self->body.reader.message;
    uint8_t prefix[GRPC_PREFIX_SIZE];
    struct slice whole;
    if (!buffer_add(&self->framed,
                    grpc_prefix(message->length, self->body.reader.is_compressed, prefix)))
        return false;
    buffer_splice(&self->framed, message);
    return self->framed.length > SMALL_MESSAGE || buffer_flatten(&self->framed, &whole);
}

static void launch(struct fanout *self) {
    /* The members' deadlines take over, so that the policy decides what a late member means. */
    call_set_deadline(&self->container.call, NEVER);
    if (frame_message(self))
        container_launch(&self->container, self->subchannels->count);
    else
        call_fail_no_memory(&self->container.call);
    container_set_cutoff(&self->container, &self->request);
}

static void fanout_send(struct call *call, struct slice data) {
    struct fanout *self = fanout_of_call(call);
    unary_request_add(&self->body, call, data);
    /* A subscriber keeps its request open, and expects replies meanwhile. */
    if (self->body.is_whole && self->merge.kind == MERGE_STREAM && !call_has_ended(call))
        launch(self);
}

static void fanout_half_close(struct call *call) {
    struct fanout *self = fanout_of_call(call);
    struct container *container = &self->container;
    if (!unary_request_end(&self->body, call))
        return;
    if (!container->members) {
        launch(self);
        return;
    }
    for (size_t i = 0; i < container->started_count; i++)
        if (container->members[i].call)
            call_half_close(container->members[i].call);
}

static void fanout_credit(struct call *call, size_t length) {
    merge_credit(&fanout_of_call(call)->merge, length);
}

static void fanout_describe(struct call *call, struct string *out) {
    string_add(out, fanout_of_call(call)->container.members ? TEXT("the merge")
                                                            : TEXT("the end of the request"));
}

static void fanout_free(struct call *call) {
    struct fanout *self = fanout_of_call(call);
    grpc_reader_fini(&self->body.reader);
    buffer_clear(&self->framed);
    merge_fini(&self->merge);
    container_fini(&self->container);
    subchannel_list_release(self->subchannels);
    memory_free(self);
}

/* The gateway reads the replies, so it offers backends only encodings that it can decompress. A
 * server also treats the request's own encoding as an offer. */
static struct status restrict_encodings(struct request *request) {
    struct text name = TEXT("grpc-accept-encoding"), readable = TEXT(GRPC_READABLE_ENCODINGS);
    bool offers_others = false;
    for (size_t i = 0; i < request->headers.count; i++) {
        struct header field = request->headers.fields[i];
        while (text_equals(field.name, name) && field.value.data)
            offers_others |= !text_has_token(readable, text_trim(text_split(&field.value, ',')));
    }
    if (offers_others && !request_set_header(request, name, readable))
        return status_no_memory();
    return grpc_check_encoding(&request->headers);
}

struct call *fanout_new(const struct fanout_settings *settings, const struct target *target,
                        struct request *request, struct caller *caller) {
    static const struct call_ops call_ops = {.send = fanout_send,
                                             .half_close = fanout_half_close,
                                             .credit = fanout_credit,
                                             .describe = fanout_describe,
                                             .stop = container_stop,
                                             .free = fanout_free};
    static const struct container_ops ops = {.open = open_member,
                                             .feed = feed_member,
                                             .on_head = on_member_head,
                                             .on_data = on_member_data,
                                             .on_result = on_member_result,
                                             .on_finish = on_finish,
                                             .is_ready = is_ready};
    size_t count = target->channel->subchannel_list->count;
    size_t size = sizeof(struct fanout) + count * sizeof(struct coverage);
    struct fanout *self = memory_allocate(size);
    if (!self)
        return NULL;
    memset(self, 0, size);
    struct call *call = &self->container.call;
    container_init(&self->container, &call_ops, &ops, settings->rules, target->channel->loop,
                   caller);
    struct status refusal = merge_init(&self->merge, &self->container, settings->merge, count,
                                       settings->message_size, request->account)
                                ? restrict_encodings(request)
                                : status_no_memory();
    if (refusal.code != RPC_OK)
        call_end(call, refusal);
    if (settings->merge != MERGE_STREAM)
        usage_expect_end(request->usage);
    if (settings->merge == MERGE_CONCAT && !settings->fields)
        self->merge.on_too_large = merge_too_large;
    if (settings->fields) {
        self->fields = *settings->fields;
        self->merge.fields = &self->fields;
        self->offload = settings->offload;
        self->schema = settings->schema;
    }
    /* gRPC servers ignore content-length, and HPACK would encode it again for every endpoint. */
    headers_remove(&request->headers, TEXT("content-length"));
    self->target = *target;
    self->subchannels = subchannel_list_retain(target->channel->subchannel_list);
    self->deadline_ns = request->deadline_ns;
    self->request = *request;
    self->request.deadline_ns = container_members_deadline(settings->rules.policy, request);
    self->body.reader.message_size = settings->message_size;
    self->body.reader.encoding = GRPC_ENCODING_OPAQUE;
    /* The buffer is contiguous, because every member pays a cost for each piece. */
    self->body.reader.message = (struct buffer){.account = request->account, .is_contiguous = true};
    self->framed.account = request->account;
    call_set_deadline(call, request->deadline_ns);
    return call;
}
