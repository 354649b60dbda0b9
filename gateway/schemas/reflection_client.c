#include "gateway/schemas/reflection_client.h"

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

struct reflection_client {
    struct loop *loop;
    struct subchannel *subchannel;
    reflection_client_done_fn *on_done; /* NULL once cancelled. */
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

static struct text next_question(const struct reflection_client *client, size_t *offset) {
    struct text rest = text_after(string_text(&client->questions), *offset), question = {0};
    enum unknown_kind kind;
    if (unknowns_next(&rest, &question, &kind))
        *offset += question.length;
    return question;
}

static bool is_waiting(const struct reflection_client *client) {
    return client->answered < client->questions.length;
}

/* A server may know a type's file by another name than the one that it is imported by. */
static void add_missing_types(struct reflection_client *client) {
    for (struct text name; client->missing_type_count < MOST_MISSING_TYPES &&
                           (name = proto_pool_next_missing_type(client->pool)).data;) {
        wire_add_bytes(&client->questions, ASK_FILE_OF_SYMBOL, name);
        client->missing_type_count++;
    }
}

static void add_questions(struct reflection_client *client) {
    if (is_waiting(client))
        return;
    for (struct text name; (name = proto_pool_next_missing(client->pool)).data;)
        wire_add_bytes(&client->questions, ASK_FILE_BY_NAME, name);
    if (!is_waiting(client))
        add_missing_types(client);
    if (!is_waiting(client) && client->extra.length) {
        client->extra_start = client->questions.length;
        string_add(&client->questions, string_text(&client->extra));
        client->extra_end = client->questions.length;
        string_fini(&client->extra);
    }
}

/* Ends the call when nothing is left to ask. */
static void send_questions(struct reflection_client *client) {
    add_questions(client);
    const struct learned *learned = &client->learned;
    if (client->questions.is_broken || learned->files.is_broken || learned->services.is_broken)
        call_fail_to_hold(client->call);
    if (call_has_ended(client->call))
        return;
    while (client->sent < client->questions.length)
        grpc_send_message(client->call, slice_of(next_question(client, &client->sent)));
    client->is_complete = !is_waiting(client);
    if (client->is_complete)
        call_end(client->call, (struct status){0});
}

/* Answers. */

static void on_services(struct reflection_client *client, struct text list) {
    struct wire_reader reader = {.rest = list};
    for (struct wire_field service; wire_next(&reader, &service);) {
        struct text name = wire_find_bytes(service.bytes, SERVICE_NAME);
        if (name.length == 0 || text_starts_with(name, TEXT("grpc.reflection.")))
            continue;
        string_printf(&client->learned.services, "%.*s\n", TEXT_ARGS(name));
        wire_add_bytes(&client->questions, ASK_FILE_OF_SYMBOL, name);
    }
}

/* A bad file is kept too, so that linking can say what is wrong with it. */
static void on_files(struct reflection_client *client, struct text files) {
    struct wire_reader reader = {.rest = files};
    for (struct wire_field file; wire_next(&reader, &file);) {
        size_t count = proto_pool_file_count(client->pool);
        struct status status = proto_pool_add_file(client->pool, file.bytes);
        if (status.code != RPC_OK || proto_pool_file_count(client->pool) > count)
            wire_add_bytes(&client->learned.files, FILE_SET_FILE, file.bytes);
        if (status.code == RPC_RESOURCE_EXHAUSTED)
            call_end(client->call, status_take(&status));
        status_fini(&status);
    }
}

/* An error for one symbol or file is passed over: linking tells whether it mattered. */
static void on_answer(struct reflection_client *client, struct text answer) {
    size_t file_count = proto_pool_file_count(client->pool);
    struct wire_reader reader = {.rest = answer};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == ANSWER_SERVICES && !client->has_services)
            on_services(client, field.bytes);
        else if (field.number == ANSWER_FILES)
            on_files(client, field.bytes);
    }
    client->has_services = true;
    bool is_extra = client->answered >= client->extra_start && client->answered < client->extra_end;
    struct text question = next_question(client, &client->answered);
    if (is_extra && proto_pool_file_count(client->pool) > file_count)
        string_add(&client->learned.answered, question);
    send_questions(client);
}

static void on_head(struct caller *caller, const struct headers *head) {
    CONTAINER_OF(caller, struct reflection_client, caller)->reader.encoding =
        grpc_encoding_of(head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct reflection_client *client = CONTAINER_OF(caller, struct reflection_client, caller);
    call_credit(client->call, data.length);
    struct slice message;
    while (grpc_next_message(&client->reader, &data, client->call, &message)) {
        /* Some servers repeat every import in each answer, so only what is kept counts. */
        if (client->learned.files.length + client->questions.length + message.length > MOST_BYTES)
            call_fail(client->call, RPC_RESOURCE_EXHAUSTED, "its descriptors exceed 64 MiB");
        else
            on_answer(client, slice_text(message));
        buffer_clear(&client->reader.message);
    }
}

static void on_credit(struct caller *caller, size_t length) {}

/* Calls. */

static bool open_call(struct reflection_client *client) {
    struct text path = client->uses_alpha ? TEXT(REFLECTION_V1ALPHA) : TEXT(REFLECTION_V1);
    request_fini(&client->request);
    grpc_reader_fini(&client->reader);
    client->reader = (struct grpc_reader){.message_size = MOST_BYTES};
    struct status status =
        endpoint_request_init(&client->request, client->subchannel->endpoint, path, client->loop);
    client->request.deadline_ns = client->deadline_ns;
    client->call = status.code == RPC_OK
                       ? subchannel_call_new(client->subchannel, &client->request, &client->caller)
                       : call_new_ended(client->loop, &client->caller, status);
    if (!client->call)
        return false;
    client->call_count++;
    client->sent = client->answered;
    call_set_deadline(client->call, client->deadline_ns);
    call_start(client->call);
    send_questions(client);
    return true;
}

static void reflection_client_free(struct reflection_client *client) {
    request_fini(&client->request);
    grpc_reader_fini(&client->reader);
    proto_pool_free(client->pool);
    string_fini(&client->questions);
    string_fini(&client->extra);
    string_fini(&client->learned.files);
    string_fini(&client->learned.services);
    string_fini(&client->learned.answered);
    subchannel_release(client->subchannel);
    free(client);
}

/* Some servers, such as tonic's, answer a question about an unknown name by ending the call. */
static bool refuses_question(const struct reflection_client *client, const struct status *status) {
    return client->has_services && status->is_relayed &&
           (status->code == RPC_NOT_FOUND || status->code == RPC_INVALID_ARGUMENT ||
            status->code == RPC_UNIMPLEMENTED || status->code == RPC_UNKNOWN ||
            status->code == RPC_INTERNAL);
}

/* Decides whether to make another call, and prepares for it. */
static bool prepare_retry(struct reflection_client *client, const struct status *status) {
    if (refuses_question(client, status)) {
        next_question(client, &client->answered);
        add_questions(client);
        client->is_complete = !is_waiting(client) || client->call_count == MOST_CALLS;
        return !client->is_complete;
    }
    if (status->code == RPC_UNIMPLEMENTED && !client->has_services && !client->uses_alpha) {
        client->uses_alpha = true;
        return true;
    }
    /* The connection may have been retired under the first call. */
    return status->replay != REPLAY_UNSAFE && !client->subchannel->health.is_down &&
           client->call_count == 1;
}

static void on_call_done(struct caller *caller, struct status *status) {
    struct reflection_client *client = CONTAINER_OF(caller, struct reflection_client, caller);
    bool retries = client->on_done && !client->is_complete && prepare_retry(client, status);
    if (retries && open_call(client))
        return;
    struct status result = client->is_complete ? (struct status){0}
                           : retries           ? status_cannot_hold()
                           : status->code != RPC_OK
                               ? status_take(status)
                               : status_new(RPC_INTERNAL, "its reflection service hung up early");
    if (client->on_done)
        client->on_done(client->argument, &client->learned, &result);
    status_fini(&result);
    reflection_client_free(client);
}

struct reflection_client *reflection_client_start(struct loop *loop, struct subchannel *subchannel,
                                                  struct text questions,
                                                  reflection_client_done_fn *on_done,
                                                  void *argument) {
    static const struct caller_ops ops = {on_head, on_data, on_credit, on_call_done};
    struct reflection_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (struct reflection_client){.loop = loop,
                                         .subchannel = subchannel_retain(subchannel),
                                         .on_done = on_done,
                                         .argument = argument,
                                         .deadline_ns = loop_after(loop, TIMEOUT_S * SECOND),
                                         .caller.ops = &ops,
                                         .pool = proto_pool_new(NULL)};
    wire_add_bytes(&client->questions, ASK_SERVICES, TEXT("*"));
    string_add(&client->extra, questions);
    if (client->pool && !client->questions.is_broken && !client->extra.is_broken &&
        open_call(client))
        return client;
    reflection_client_free(client);
    return NULL;
}

void reflection_client_cancel(struct reflection_client *client) {
    if (!client)
        return;
    client->on_done = NULL;
    call_cancel(client->call);
}
