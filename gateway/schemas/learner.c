#include "gateway/schemas/learner.h"

#include "rpc/grpc/reflection.h"
#include "rpc/grpc/stream.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/pool.h"
#include "rpc/protobuf/unknowns.h"

#include <stdlib.h>

enum { TIMEOUT_S = 10, MOST_BYTES = 64 << 20, MOST_CALLS = 128, MOST_MISSING_TYPES = 256 };

_Static_assert((int)UNKNOWN_FILE == ASK_FILE_BY_NAME && (int)UNKNOWN_SYMBOL == ASK_FILE_OF_SYMBOL &&
                   (int)UNKNOWN_EXTENSION == ASK_FILE_OF_EXTENSION,
               "an entry of struct unknowns is a question");

struct learner {
    struct loop *loop;
    struct subchannel *subchannel;
    learner_done_fn *on_done; /* NULL once cancelled. */
    void *argument;
    int64_t deadline_ns;

    struct caller caller;
    struct call *call;
    struct request request;
    struct grpc_reader reader;
    size_t call_count;
    bool uses_alpha, has_services, is_complete;

    /* The questions, which are answered in order. Those before each offset have got that far. */
    struct string questions;
    size_t sent, answered;
    struct string extra;           /* Questions to add last. */
    size_t extra_start, extra_end; /* Where they are, once added. */
    size_t missing_type_count;

    struct proto_pool *pool; /* Only to find out what is missing. */
    struct learned learned;
};

/* Questions. */

static struct text next_question(const struct learner *learner, size_t *offset) {
    struct text rest = text_after(string_text(&learner->questions), *offset), question = {0};
    enum unknown_kind kind;
    if (unknowns_next(&rest, &question, &kind))
        *offset += question.length;
    return question;
}

static bool is_waiting(const struct learner *learner) {
    return learner->answered < learner->questions.length;
}

/* A server may know a type's file by another name than the one that it is imported by. */
static void add_missing_types(struct learner *learner) {
    for (struct text name; learner->missing_type_count < MOST_MISSING_TYPES &&
                           (name = proto_pool_next_missing_type(learner->pool)).data;) {
        wire_add_bytes(&learner->questions, ASK_FILE_OF_SYMBOL, name);
        learner->missing_type_count++;
    }
}

static void add_questions(struct learner *learner) {
    if (is_waiting(learner))
        return;
    for (struct text name; (name = proto_pool_next_missing(learner->pool)).data;)
        wire_add_bytes(&learner->questions, ASK_FILE_BY_NAME, name);
    if (!is_waiting(learner))
        add_missing_types(learner);
    if (!is_waiting(learner) && learner->extra.length) {
        learner->extra_start = learner->questions.length;
        string_add(&learner->questions, string_text(&learner->extra));
        learner->extra_end = learner->questions.length;
        string_fini(&learner->extra);
    }
}

/* Ends the call when nothing is left to ask. */
static void send_questions(struct learner *learner) {
    add_questions(learner);
    const struct learned *learned = &learner->learned;
    if (learner->questions.is_broken || learned->files.is_broken || learned->services.is_broken)
        call_fail_to_hold(learner->call);
    if (call_has_ended(learner->call))
        return;
    while (learner->sent < learner->questions.length)
        grpc_send_message(learner->call, slice_of(next_question(learner, &learner->sent)));
    learner->is_complete = !is_waiting(learner);
    if (learner->is_complete)
        call_end(learner->call, (struct status){0});
}

/* Answers. */

static void on_services(struct learner *learner, struct text list) {
    struct wire_reader reader = {.rest = list};
    for (struct wire_field service; wire_next(&reader, &service);) {
        struct text name = wire_find_bytes(service.bytes, SERVICE_NAME);
        if (name.length == 0 || text_starts_with(name, TEXT("grpc.reflection.")))
            continue;
        string_printf(&learner->learned.services, "%.*s\n", TEXT_ARGS(name));
        wire_add_bytes(&learner->questions, ASK_FILE_OF_SYMBOL, name);
    }
}

/* A bad file is kept too, so that linking can say what is wrong with it. */
static void on_files(struct learner *learner, struct text files) {
    struct wire_reader reader = {.rest = files};
    for (struct wire_field file; wire_next(&reader, &file);) {
        size_t count = proto_pool_file_count(learner->pool);
        struct status status = proto_pool_add_file(learner->pool, file.bytes);
        if (status.code != RPC_OK || proto_pool_file_count(learner->pool) > count)
            wire_add_bytes(&learner->learned.files, FILE_SET_FILE, file.bytes);
        if (status.code == RPC_RESOURCE_EXHAUSTED)
            call_end(learner->call, status_take(&status));
        status_fini(&status);
    }
}

/* An error for one symbol or file is passed over: linking tells whether it mattered. */
static void on_answer(struct learner *learner, struct text answer) {
    size_t file_count = proto_pool_file_count(learner->pool);
    struct wire_reader reader = {.rest = answer};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == ANSWER_SERVICES && !learner->has_services)
            on_services(learner, field.bytes);
        else if (field.number == ANSWER_FILES)
            on_files(learner, field.bytes);
    }
    learner->has_services = true;
    bool is_extra =
        learner->answered >= learner->extra_start && learner->answered < learner->extra_end;
    struct text question = next_question(learner, &learner->answered);
    if (is_extra && proto_pool_file_count(learner->pool) > file_count)
        string_add(&learner->learned.answered, question);
    send_questions(learner);
}

static void on_head(struct caller *caller, const struct headers *head) {
    CONTAINER_OF(caller, struct learner, caller)->reader.encoding = grpc_encoding_of(head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct learner *learner = CONTAINER_OF(caller, struct learner, caller);
    call_credit(learner->call, data.length);
    struct slice message;
    while (grpc_next_message(&learner->reader, &data, learner->call, &message)) {
        /* Some servers repeat every import in each answer, so only what is kept counts. */
        if (learner->learned.files.length + learner->questions.length + message.length > MOST_BYTES)
            call_fail(learner->call, RPC_RESOURCE_EXHAUSTED, "its descriptors exceed 64 MiB");
        else
            on_answer(learner, slice_text(message));
        buffer_clear(&learner->reader.message);
    }
}

static void on_credit(struct caller *caller, size_t length) {}

/* Calls. */

static bool open_call(struct learner *learner) {
    struct text path = learner->uses_alpha ? TEXT(REFLECTION_V1ALPHA) : TEXT(REFLECTION_V1);
    request_fini(&learner->request);
    grpc_reader_fini(&learner->reader);
    learner->reader = (struct grpc_reader){.message_size = MOST_BYTES};
    struct status status = endpoint_request_init(&learner->request, learner->subchannel->endpoint,
                                                 path, learner->loop);
    learner->request.deadline_ns = learner->deadline_ns;
    learner->call = status.code == RPC_OK ? subchannel_call_new(learner->subchannel,
                                                                &learner->request, &learner->caller)
                                          : call_new_ended(learner->loop, &learner->caller, status);
    if (!learner->call)
        return false;
    learner->call_count++;
    learner->sent = learner->answered;
    call_set_deadline(learner->call, learner->deadline_ns);
    call_start(learner->call);
    send_questions(learner);
    return true;
}

static void learner_free(struct learner *learner) {
    request_fini(&learner->request);
    grpc_reader_fini(&learner->reader);
    proto_pool_free(learner->pool);
    string_fini(&learner->questions);
    string_fini(&learner->extra);
    string_fini(&learner->learned.files);
    string_fini(&learner->learned.services);
    string_fini(&learner->learned.answered);
    subchannel_release(learner->subchannel);
    free(learner);
}

/* Some servers, such as tonic's, answer a question about an unknown name by ending the call. */
static bool refuses_question(const struct learner *learner, const struct status *status) {
    return learner->has_services && status->is_relayed &&
           (status->code == RPC_NOT_FOUND || status->code == RPC_INVALID_ARGUMENT ||
            status->code == RPC_UNIMPLEMENTED || status->code == RPC_UNKNOWN ||
            status->code == RPC_INTERNAL);
}

/* Decides whether to make another call, and prepares for it. */
static bool prepare_retry(struct learner *learner, const struct status *status) {
    if (refuses_question(learner, status)) {
        next_question(learner, &learner->answered);
        add_questions(learner);
        learner->is_complete = !is_waiting(learner) || learner->call_count == MOST_CALLS;
        return !learner->is_complete;
    }
    if (status->code == RPC_UNIMPLEMENTED && !learner->has_services && !learner->uses_alpha) {
        learner->uses_alpha = true;
        return true;
    }
    /* The connection may have been retired under the first call. */
    return status->replay != REPLAY_UNSAFE && !learner->subchannel->health.is_down &&
           learner->call_count == 1;
}

static void on_call_done(struct caller *caller, struct status *status) {
    struct learner *learner = CONTAINER_OF(caller, struct learner, caller);
    bool retries = learner->on_done && !learner->is_complete && prepare_retry(learner, status);
    if (retries && open_call(learner))
        return;
    struct status result = learner->is_complete ? (struct status){0}
                           : retries            ? status_cannot_hold()
                           : status->code != RPC_OK
                               ? status_take(status)
                               : status_new(RPC_INTERNAL, "its reflection service hung up early");
    if (learner->on_done)
        learner->on_done(learner->argument, &learner->learned, &result);
    status_fini(&result);
    learner_free(learner);
}

struct learner *learner_start(struct loop *loop, struct subchannel *subchannel,
                              struct text questions, learner_done_fn *on_done, void *argument) {
    static const struct caller_ops ops = {on_head, on_data, on_credit, on_call_done};
    struct learner *learner = malloc(sizeof *learner);
    if (!learner)
        return NULL;
    *learner = (struct learner){.loop = loop,
                                .subchannel = subchannel_retain(subchannel),
                                .on_done = on_done,
                                .argument = argument,
                                .deadline_ns = loop_after(loop, TIMEOUT_S * SECOND),
                                .caller.ops = &ops,
                                .pool = proto_pool_new(NULL)};
    wire_add_bytes(&learner->questions, ASK_SERVICES, TEXT("*"));
    string_add(&learner->extra, questions);
    if (learner->pool && !learner->questions.is_broken && !learner->extra.is_broken &&
        open_call(learner))
        return learner;
    learner_free(learner);
    return NULL;
}

void learner_cancel(struct learner *learner) {
    if (!learner)
        return;
    learner->on_done = NULL;
    call_cancel(learner->call);
}
