#include "rpc/reflection/learner.h"

#include "rpc/grpc/stream.h"
#include "rpc/reflection/protocol.h"
#include "rpc/upstream/forward.h"

#include <stdlib.h>

enum { TIMEOUT_S = 10, MOST_BYTES = 64 << 20 };

struct learner {
    struct upstream *upstream;
    learner_done_fn *on_done;
    void *argument;

    struct caller caller;
    struct call *call;
    struct request request;
    struct grpc_reader reader;
    bool may_try_alpha;
    size_t unanswered, received;

    struct proto_pool *pool;
    struct string served; /* The services' names, each followed by a newline. */
    struct schema *schema;
};

static void ask(struct learner *learner, enum reflection_question question, struct text subject) {
    struct string message = {0};
    wire_add_bytes(&message, question, subject);
    if (message.is_broken)
        call_fail_to_hold(learner->call);
    grpc_send_message(learner->call, slice_of(string_text(&message)));
    string_fini(&message);
    learner->unanswered++;
}

static void on_services(struct learner *learner, struct text list) {
    struct wire_reader reader = {.rest = list};
    for (struct wire_field service; wire_next(&reader, &service);) {
        struct text name = wire_find_bytes(service.bytes, SERVICE_NAME);
        if (name.length == 0 || text_starts_with(name, TEXT("grpc.reflection.")))
            continue;
        string_printf(&learner->served, "%.*s\n", TEXT_ARGS(name));
        ask(learner, ASK_FILE_OF_SYMBOL, name);
    }
    if (learner->served.is_broken)
        call_fail_to_hold(learner->call);
}

static void on_files(struct learner *learner, struct text files) {
    struct wire_reader reader = {.rest = files};
    for (struct wire_field file; wire_next(&reader, &file);) {
        struct status status = proto_pool_add_file(learner->pool, file.bytes);
        if (status.code != RPC_OK)
            call_end(learner->call, status);
    }
}

/* An error for one symbol or file is passed over: linking tells whether it mattered. */
static void on_answer(struct learner *learner, struct text answer) {
    struct wire_reader reader = {.rest = answer};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == ANSWER_SERVICES && !learner->served.length)
            on_services(learner, field.bytes);
        else if (field.number == ANSWER_FILES)
            on_files(learner, field.bytes);
    }
    if (--learner->unanswered || call_has_ended(learner->call))
        return;
    for (struct text name; (name = proto_pool_next_missing(learner->pool)).data;)
        ask(learner, ASK_FILE_BY_NAME, name);
    if (learner->unanswered)
        return;
    struct status status =
        schema_new(learner->pool, string_text(&learner->served), &learner->schema);
    learner->pool = NULL;
    call_end(learner->call, status);
}

static void on_head(struct caller *caller, const struct headers *head) {
    CONTAINER_OF(caller, struct learner, caller)->reader.encoding = grpc_encoding_of(head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct learner *learner = CONTAINER_OF(caller, struct learner, caller);
    learner->may_try_alpha = false;
    call_credit(learner->call, data.length);
    struct slice message;
    while (grpc_next_message(&learner->reader, &data, learner->call, &message)) {
        learner->received += GRPC_PREFIX_SIZE + message.length;
        if (learner->received > MOST_BYTES)
            call_fail(learner->call, RPC_RESOURCE_EXHAUSTED, "its descriptors exceed 64 MiB");
        else
            on_answer(learner, slice_text(message));
        buffer_clear(&learner->reader.message);
    }
}

static void on_credit(struct caller *caller, size_t length) {}

static bool open_call(struct learner *learner, struct text path) {
    struct loop *loop = learner->upstream->loop;
    request_fini(&learner->request);
    struct status status = backend_request_init(
        &learner->request, lineup_at(learner->upstream->lineup, 0)->backend, path, loop);
    request_limit_time(&learner->request, TIMEOUT_S * SECOND);

    struct target target = {.upstream = learner->upstream};
    learner->call = status.code == RPC_OK
                        ? forward_new(&target, &learner->request, &learner->caller)
                        : call_new_ended(loop, &learner->caller, status);
    if (!learner->call)
        return false;
    call_set_deadline(learner->call, learner->request.deadline_ns);
    call_start(learner->call);
    learner->unanswered = 0;
    ask(learner, ASK_SERVICES, TEXT("*"));
    return true;
}

static void learner_free(struct learner *learner) {
    request_fini(&learner->request);
    grpc_reader_fini(&learner->reader);
    proto_pool_free(learner->pool);
    string_fini(&learner->served);
    free(learner);
}

static void on_call_done(struct caller *caller, struct status *status) {
    struct learner *learner = CONTAINER_OF(caller, struct learner, caller);
    bool tries_alpha = learner->may_try_alpha && status->code == RPC_UNIMPLEMENTED;
    learner->may_try_alpha = false;
    if (tries_alpha && open_call(learner, TEXT(REFLECTION_V1ALPHA)))
        return;
    struct status failure = tries_alpha ? status_cannot_hold() : status_take(status);
    if (!learner->schema && failure.code == RPC_OK) {
        status_fini(&failure);
        failure = status_new(RPC_INTERNAL, "its reflection service hung up early");
    }
    if (learner->schema)
        status_fini(&failure);
    learner->on_done(learner->argument, learner->schema, failure);
    learner_free(learner);
}

struct learner *learner_start(struct upstream *upstream, const struct proto_pool *fallback,
                              learner_done_fn *on_done, void *argument) {
    static const struct caller_ops ops = {on_head, on_data, on_credit, on_call_done};
    struct learner *learner = malloc(sizeof *learner);
    if (!learner)
        return NULL;
    *learner = (struct learner){.upstream = upstream,
                                .on_done = on_done,
                                .argument = argument,
                                .caller.ops = &ops,
                                .reader.message_size = MOST_BYTES,
                                .may_try_alpha = true,
                                .pool = proto_pool_new(fallback)};
    if (learner->pool && open_call(learner, TEXT(REFLECTION_V1)))
        return learner;
    learner_free(learner);
    return NULL;
}

void learner_cancel(struct learner *learner) {
    learner->may_try_alpha = false;
    call_cancel(learner->call);
}
