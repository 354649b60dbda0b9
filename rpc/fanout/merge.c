#include "rpc/fanout/merge.h"

#include "rpc/base/memory.h"
#include "rpc/call/metadata.h"
#include "rpc/grpc/pausable_call.h"
#include "rpc/grpc/stream.h"

struct reply {
    struct grpc_reader reader;
    struct headers head; /* Empty if the head was grpc_plain_head. */
    bool has_message;
    size_t withheld;
    size_t counted;   /* Bytes included in the merge's `total`. */
    struct link link; /* In `awaiting_credit`. */
};

/* A member's memory apart from buffers: its state here and in the container, and its stream. */
enum { MEMBER_OVERHEAD = 1536 };
/* Replies leave the CPU cache before they are delivered, so they are prefetched. */
enum { REPLIES_AHEAD = 6 };

bool merge_init(struct merge *merge, struct container *container, enum merge_kind kind,
                size_t member_count, size_t message_size, struct budget_account *account) {
    *merge = (struct merge){
        .container = container, .kind = kind, .message_size = message_size, .account = account};
    merge->replies = memory_allocate(member_count * sizeof(struct reply));
    if (!merge->replies || !budget_take(account, member_count * MEMBER_OVERHEAD))
        return false;
    for (; merge->reply_count < member_count; merge->reply_count++)
        merge->replies[merge->reply_count] =
            (struct reply){.reader = {.message_size = message_size, .message.account = account}};
    return true;
}

static void reply_clear(struct reply *reply) {
    grpc_reader_fini(&reply->reader);
    headers_fini(&reply->head);
}

void merge_fini(struct merge *merge) {
    for (size_t i = 0; i < merge->reply_count; i++)
        reply_clear(&merge->replies[i]);
    budget_give(merge->account, merge->reply_count * MEMBER_OVERHEAD);
    memory_free(merge->replies);
    async_merge_release(merge->async);
}

static void deliver_head(struct merge *merge, struct reply *reply) {
    struct call *call = &merge->container->call;
    merge->has_head = true;
    headers_remove(&reply->head, TEXT("grpc-encoding"));
    headers_remove(&reply->head, TEXT("grpc-accept-encoding")); /* The gateway accepts fewer. */
    headers_remove(&reply->head, TEXT("content-length"));
    if (reply->head.is_broken)
        call_fail_no_memory(call);
    call_deliver_head(call, reply->head.count ? &reply->head : &grpc_plain_head);
}

static void deliver_prefix(struct merge *merge, size_t length) {
    merge->uncredited += GRPC_PREFIX_SIZE + length;
    grpc_deliver_prefix(&merge->container->call, length);
}

void merge_on_head(struct merge *merge, struct member *member, const struct headers *head,
                   const struct request *request) {
    struct reply *reply = &merge->replies[member->index];
    prefetch(reply, sizeof *reply); /* For the data and the status that follow. */
    prefetch(member, sizeof *member);
    if (head != &grpc_plain_head) {
        reply->reader.encoding = grpc_encoding_of(head);
        headers_add_all(&reply->head, head);
        if (reply->reader.encoding == GRPC_ENCODING_ZLIB)
            member->call = pausable_call_insert(member->call, request);
    }
    if (merge->kind == MERGE_STREAM && !merge->has_head)
        deliver_head(merge, reply);
}

static void release_credit(struct merge *merge, struct reply *reply) {
    struct call *call = merge->container->members[reply - merge->replies].call;
    if (call)
        call_credit(call, reply->withheld);
    reply->withheld = 0;
}

struct status merge_too_large(size_t message_size) {
    return status_new(RPC_RESOURCE_EXHAUSTED,
                      "the merged reply exceeds %zu bytes (limits.message_size)", message_size);
}

static void count_towards_total(struct merge *merge, struct reply *reply) {
    if (!merge->on_too_large)
        return;
    merge->total += reply->reader.message.length - reply->counted;
    reply->counted = reply->reader.message.length;
    if (merge->total > merge->message_size)
        call_end(&merge->container->call, merge->on_too_large(merge->message_size));
}

/* If this is false, a reply in progress may be cancelled, so it counts only once it is complete. */
static bool wants_every_reply(struct container_rules rules) {
    return rules.wait_for_all || (rules.policy != POLICY_FIRST && rules.policy != POLICY_QUORUM);
}

void merge_on_data(struct merge *merge, struct member *member, struct slice data,
                   const char *label) {
    struct reply *reply = &merge->replies[member->index];
    reply->withheld += data.length;
    while (data.length && !call_has_ended(member->call)) {
        if (reply->has_message) {
            call_fail(member->call, RPC_INTERNAL,
                      "%s sent a second reply; only `merge: stream` takes several", label);
            return;
        }
        struct status failure;
        enum grpc_read result = grpc_reader_read(&reply->reader, &data, &failure);
        if (result == GRPC_READ_FAILED) {
            call_fail(member->call, failure.code, "%s: %s", label, status_message(&failure).data);
            status_fini(&failure);
        } else if (result == GRPC_READ_MESSAGE && merge->kind == MERGE_STREAM) {
            deliver_prefix(merge, reply->reader.message.length);
            call_deliver_buffer(&merge->container->call, &reply->reader.message);
        } else {
            reply->has_message = result == GRPC_READ_MESSAGE;
        }
    }
    if (wants_every_reply(merge->container->rules) && !call_has_ended(member->call))
        count_towards_total(merge, reply);
    if (merge->uncredited < CALL_WINDOW)
        release_credit(merge, reply);
    else if (!reply->link.list)
        list_append(&merge->awaiting_credit, &reply->link);
}

void merge_credit(struct merge *merge, size_t length) {
    merge->uncredited -= length;
    while (merge->uncredited < CALL_WINDOW && merge->awaiting_credit.first)
        release_credit(merge,
                       CONTAINER_OF(list_shift(&merge->awaiting_credit), struct reply, link));
}

void merge_on_result(struct merge *merge, struct member *member, const char *label) {
    struct reply *reply = &merge->replies[member->index];
    const char *defect = grpc_reader_is_in_message(&reply->reader)            ? "in mid-message"
                         : !reply->has_message && merge->kind != MERGE_STREAM ? "with no message"
                                                                              : NULL;
    if (member->status.code == RPC_OK && defect) {
        status_fini(&member->status);
        member->status = status_new(RPC_INTERNAL, "%s ended its reply %s", label, defect);
    }
    bool is_superseded = merge->kind == MERGE_ONE && merge->container->successes.first;
    if (member->status.code != RPC_OK || is_superseded)
        reply_clear(reply);
    count_towards_total(merge, reply);
}

static bool is_included(const struct merge *merge, const struct member *member) {
    return merge->kind == MERGE_ONE ? &member->link == merge->container->successes.first
                                    : member->state == MEMBER_SUCCEEDED;
}

struct buffer *merge_message(struct merge *merge, const struct member *member) {
    return &merge->replies[member->index].reader.message;
}

bool merge_is_ready(struct merge *merge, struct offload *offload, struct schema *schema) {
    struct container *container = merge->container;
    if (!merge->fields || !offload || merge->async)
        return true;
    size_t length = 0;
    for (size_t i = 0; i < container->member_count; i++)
        length += merge->replies[i].reader.message.length; /* A failed member's message is empty. */
    if (length >= OFFLOAD_FROM)
        merge->async = async_merge_new(container, merge->fields, schema);
    if (!merge->async)
        return true;
    for (size_t i = 0; i < container->member_count; i++)
        if (is_included(merge, &container->members[i]))
            async_merge_add(merge->async, &merge->replies[i].reader.message);
    async_merge_start(merge->async, offload);
    return false;
}

static struct status merge_fields(struct merge *merge, struct string *out) {
    if (merge->async)
        return async_merge_take(merge->async, out);
    struct container *container = merge->container;
    struct text *replies = memory_allocate(container->member_count * sizeof *replies);
    size_t count = 0;
    bool is_held = replies != NULL;
    for (size_t i = 0; is_held && i < container->member_count; i++) {
        struct slice whole;
        if (!is_included(merge, &container->members[i]))
            continue;
        is_held = buffer_flatten(&merge->replies[i].reader.message, &whole);
        if (is_held)
            replies[count++] = slice_text(whole);
    }
    struct status status =
        is_held ? merge_apply(merge->fields, replies, count, out) : status_no_memory();
    memory_free(replies);
    return status;
}

static void deliver_replies(struct merge *merge) {
    struct container *container = merge->container;
    for (size_t i = 0; i < container->member_count; i++) {
        if (i + REPLIES_AHEAD < container->member_count)
            buffer_prefetch(&merge->replies[i + REPLIES_AHEAD].reader.message);
        if (is_included(merge, &container->members[i]))
            call_deliver_buffer(&container->call, &merge->replies[i].reader.message);
    }
}

void merge_finish(struct merge *merge, struct status *status) {
    struct container *container = merge->container;
    struct member *first = NULL;
    size_t length = 0;
    for (size_t i = container->member_count; i-- > 0;) {
        if (i < REPLIES_AHEAD)
            buffer_prefetch(&merge->replies[i].reader.message);
        if (is_included(merge, &container->members[i])) {
            first = &container->members[i];
            length += merge->replies[i].reader.message.length;
        }
    }
    CHECK(first);
    struct buffer merged = {.account = merge->account};
    if (merge->fields) {
        struct string result = {0};
        *status = merge_fields(merge, &result);
        if (status->code == RPC_OK && !buffer_add_string(&merged, &result))
            *status = status_no_memory();
        string_fini(&result);
        length = merged.length;
    }
    if (status->code == RPC_OK && length > merge->message_size)
        *status = merge_too_large(merge->message_size);
    if (status->code == RPC_OK)
        headers_add_all(&status->trailers, &first->status.trailers);
    if (status->code == RPC_OK && merge->kind != MERGE_STREAM) {
        deliver_head(merge, &merge->replies[first->index]);
        deliver_prefix(merge, length);
        call_deliver_buffer(&container->call, &merged);
        if (!merge->fields)
            deliver_replies(merge);
    }
    buffer_clear(&merged);
}
