#include "rpc/json/transcoder.h"

#include "rpc/base/memory.h"
#include "rpc/grpc/pacer.h"
#include "rpc/grpc/stream.h"
#include "rpc/json/converter.h"
#include "rpc/json/error.h"
#include "rpc/json/headers.h"
#include "rpc/protobuf/json_splitter.h"

/* The two forms of a message differ in size, so credit cannot be passed along byte for byte. It is
 * given at once, unless a window's worth is waiting downstream. */
struct valve {
    size_t waiting, owed;
};

struct transcoder {
    struct call call;
    const struct proto_method *method;
    size_t message_size;

    struct caller caller;
    struct call *inner; /* A pacer. Our own failures end it too, so all are reported one way. */
    struct request request;

    struct json_splitter splitter;
    struct buffer value; /* The JSON of the request message in progress. */
    struct converter parser;
    struct buffer unread; /* What came while the parser was busy. It is not credited yet. */
    bool has_parsed;
    struct valve upward;

    struct grpc_reader reader;
    struct converter printer; /* While it is busy, `inner` is paused. */
    struct headers metadata;  /* The reply's, until the head has gone. */
    struct string reply;      /* A sole reply, until the status has come. */
    bool has_many_replies, has_head;
    struct valve downward;
};

static struct transcoder *transcoder_of(struct call *call) {
    return CONTAINER_OF(call, struct transcoder, call);
}

static struct transcoder *transcoder_of_caller(struct caller *caller) {
    return CONTAINER_OF(caller, struct transcoder, caller);
}

static size_t valve_release(struct valve *valve) {
    size_t credit = valve->waiting < CALL_WINDOW ? valve->owed : 0;
    valve->owed -= credit;
    return credit;
}

/* The request. */

static void hold_json(struct transcoder *self, struct slice part) {
    if (self->value.length + part.length > self->message_size)
        call_fail(self->inner, RPC_RESOURCE_EXHAUSTED,
                  "a JSON message exceeds %zu bytes (limits.message_size)", self->message_size);
    else if (!buffer_add(&self->value, part))
        call_fail_to_hold(self->inner);
}

static void on_request_message(struct converter *parser, struct status *status,
                               struct string *wire) {
    struct transcoder *self = CONTAINER_OF(parser, struct transcoder, parser);
    if (status->code != RPC_OK)
        call_end(self->inner, status_take(status));
    /* Only now, so that bad JSON takes no slot and reaches no backend. */
    if (!self->method->is_client_streaming)
        call_start(self->inner);
    self->upward.waiting += GRPC_PREFIX_SIZE + wire->length;
    grpc_send_message(self->inner, slice_of(string_text(wire)));
}

static void parse_value(struct transcoder *self) {
    self->has_parsed = true;
    if (!call_has_ended(self->inner))
        converter_take(&self->parser, &self->value, self->splitter.origin);
}

/* Returns how much it took, which is all of it unless the parser has become busy. */
static size_t read_request(struct transcoder *self, struct slice data) {
    struct text rest = slice_text(data), part;
    while (rest.length && !converter_is_busy(&self->parser) && !call_has_ended(self->inner)) {
        bool is_complete = json_splitter_next(&self->splitter, &rest, &part);
        hold_json(self, slice_of(part));
        if (is_complete)
            parse_value(self);
    }
    return converter_is_busy(&self->parser) ? data.length - rest.length : data.length;
}

static void credit_request(struct transcoder *self, size_t length) {
    self->upward.owed += length;
    call_deliver_credit(&self->call, valve_release(&self->upward));
}

static void transcoder_start(struct call *call) {
    if (transcoder_of(call)->method->is_client_streaming)
        call_start(transcoder_of(call)->inner);
}

static void transcoder_send(struct call *call, struct slice data) {
    struct transcoder *self = transcoder_of(call);
    if (!self->method->is_client_streaming) {
        hold_json(self, data);
        credit_request(self, data.length);
        return;
    }
    size_t taken = self->unread.length ? 0 : read_request(self, data);
    slice_take(&data, taken);
    if (!buffer_add(&self->unread, data))
        call_fail_to_hold(self->inner);
    credit_request(self, taken);
}

/* While the parser is behind, this is left to on_parser_idle. */
static void transcoder_half_close(struct call *call) {
    struct transcoder *self = transcoder_of(call);
    if (self->unread.length)
        return;
    bool lacks_sole_message = !self->method->is_client_streaming && !self->has_parsed;
    if (lacks_sole_message || self->value.length)
        parse_value(self);
    if (!converter_is_busy(&self->parser))
        call_half_close(self->inner);
}

static void on_parser_idle(struct converter *parser) {
    struct transcoder *self = CONTAINER_OF(parser, struct transcoder, parser);
    size_t length = 0;
    while (self->unread.length && !converter_is_busy(parser)) {
        size_t taken = read_request(self, buffer_next(&self->unread, (struct slice){0}));
        buffer_drop(&self->unread, taken);
        length += taken;
    }
    if (self->call.state == CALL_HALF_CLOSED)
        transcoder_half_close(&self->call);
    credit_request(self, length);
}

static void on_credit(struct caller *caller, size_t length) {
    struct transcoder *self = transcoder_of_caller(caller);
    self->upward.waiting -= length;
    call_deliver_credit(&self->call, valve_release(&self->upward));
}

/* The reply. */

/* `body` is NULL for a stream. */
static void deliver_head(struct transcoder *self, const struct status *status,
                         const struct string *body) {
    struct headers head = {0};
    json_add_head(&head, status, body ? TEXT("application/json") : TEXT("application/x-ndjson"));
    if (body)
        headers_add_number(&head, TEXT("content-length"), body->length);
    json_add_metadata(&head, &self->metadata);
    json_add_metadata(&head, &status->trailers);
    if (head.is_broken)
        call_fail_to_hold(&self->call);
    call_deliver_head(&self->call, &head);
    self->has_head = true;
    headers_fini(&head);
    headers_fini(&self->metadata);
}

static void deliver_reply(struct transcoder *self) {
    if (self->reply.is_broken)
        call_fail_to_hold(&self->call);
    self->downward.waiting += self->reply.length;
    call_deliver_data(&self->call, slice_of(string_text(&self->reply)));
    string_fini(&self->reply);
}

static void on_reply_message(struct converter *printer, struct status *status,
                             struct string *json) {
    struct transcoder *self = CONTAINER_OF(printer, struct transcoder, printer);
    if (status->code != RPC_OK) {
        call_end(self->inner, status_take(status));
        return;
    }
    self->reply = *json;
    *json = (struct string){0};
    string_add(&self->reply, TEXT("\n"));
    if (self->has_many_replies && !self->has_head)
        deliver_head(self, status, NULL);
    if (self->has_many_replies)
        deliver_reply(self);
}

static void on_printer_idle(struct converter *printer) {
    struct transcoder *self = CONTAINER_OF(printer, struct transcoder, printer);
    call_set_deadline(self->inner, NEVER);
    pacer_resume(self->inner);
}

static void on_head(struct caller *caller, const struct headers *head) {
    struct transcoder *self = transcoder_of_caller(caller);
    self->reader.encoding = grpc_encoding_of(head);
    json_add_metadata(&self->metadata, head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct transcoder *self = transcoder_of_caller(caller);
    size_t length = data.length;
    for (struct slice message; grpc_next_message(&self->reader, &data, self->inner, &message);) {
        if (self->reply.length)
            call_fail(self->inner, RPC_INTERNAL, "%.*s is unary, and sent a second reply",
                      TEXT_ARGS(self->method->path));
        else
            converter_take(&self->printer, &self->reader.message, (struct json_position){0});
        if (converter_is_busy(&self->printer)) {
            pacer_pause(self->inner, data.length);
            /* The call behind the pacer may end meanwhile, and its timer with it. */
            call_set_deadline(self->inner, self->request.deadline_ns);
            break;
        }
    }
    self->downward.owed += length - data.length;
    call_credit(self->inner, valve_release(&self->downward));
}

static void transcoder_credit(struct call *call, size_t length) {
    struct transcoder *self = transcoder_of(call);
    self->downward.waiting -= length;
    call_credit(self->inner, valve_release(&self->downward));
}

static void on_done(struct caller *caller, struct status *status) {
    struct transcoder *self = transcoder_of_caller(caller);
    self->inner = NULL;
    if (status->code == RPC_DEADLINE_EXCEEDED &&
        (converter_is_busy(&self->parser) || converter_is_busy(&self->printer))) {
        const char *endpoint = status->endpoint;
        status_fini(status);
        *status = status_new(RPC_DEADLINE_EXCEEDED, "the deadline passed while converting JSON");
        status->endpoint = endpoint;
    }
    converter_stop(&self->parser);
    converter_stop(&self->printer);
    if (call_has_ended(&self->call))
        return;
    if (status->code == RPC_OK && (grpc_reader_is_in_message(&self->reader) ||
                                   (!self->has_many_replies && !self->reply.length))) {
        status_fini(status);
        *status = status_new(RPC_INTERNAL, "%.*s ended without a whole reply",
                             TEXT_ARGS(self->method->path));
    }
    if (status->code != RPC_OK) {
        self->reply.length = 0;
        string_add(&self->reply, self->has_head ? TEXT("{\"error\":") : TEXT(""));
        json_add_error(&self->reply, status, self->method->service->file->pool);
        string_add(&self->reply, self->has_head ? TEXT("}\n") : TEXT("\n"));
    }
    /* The reply says it all, so the front end is told to add nothing of its own. */
    struct status ending = {.code = status->code, .endpoint = status->endpoint, .is_relayed = true};
    if (self->has_head)
        json_add_metadata(&ending.trailers, &status->trailers);
    else
        deliver_head(self, status, self->reply.length ? &self->reply : NULL);
    deliver_reply(self);
    ending.message = status->message; /* For the witness. */
    status->message = NULL;
    call_end(&self->call, ending);
}

static void transcoder_stop(struct call *call) {
    call_cancel_inner(call, transcoder_of(call)->inner);
}

static void transcoder_free(struct call *call) {
    struct transcoder *self = transcoder_of(call);
    request_fini(&self->request);
    buffer_clear(&self->value);
    buffer_clear(&self->unread);
    grpc_reader_fini(&self->reader);
    headers_fini(&self->metadata);
    string_fini(&self->reply);
    memory_free(self);
}

struct opening {
    const struct transcoder_settings *settings;
    struct request *request;
};

static struct call *open_inner(void *argument, struct caller *caller) {
    const struct opening *opening = argument;
    return opening->settings->open(opening->settings->argument, opening->request, caller);
}

struct call *transcoder_new(const struct transcoder_settings *settings, struct loop *loop,
                            const struct request *request, struct caller *caller) {
    static const struct call_ops ops = {.start = transcoder_start,
                                        .send = transcoder_send,
                                        .half_close = transcoder_half_close,
                                        .credit = transcoder_credit,
                                        .stop = transcoder_stop,
                                        .free = transcoder_free};
    static const struct caller_ops caller_ops = {on_head, on_data, on_credit, on_done};
    struct transcoder *self = memory_allocate(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct transcoder){
        .method = settings->method,
        .message_size = settings->message_size,
        .caller.ops = &caller_ops,
        .value = {.account = request->account, .is_contiguous = true},
        .unread.account = request->account,
        .reader.message_size = settings->message_size,
        .reader.message = {.account = request->account, .is_contiguous = true},
        .has_many_replies = settings->has_many_replies || settings->method->is_server_streaming};
    struct converter_terms terms = {settings->method, settings->schema, settings->message_size,
                                    false};
    self->parser = (struct converter){terms,          loop, settings->offload, on_request_message,
                                      on_parser_idle, NULL};
    terms.is_for_replies = true;
    self->printer =
        (struct converter){terms, loop, settings->offload, on_reply_message, on_printer_idle, NULL};
    call_init(&self->call, &ops, loop, caller);
    struct status status = request_derive(&self->request, request, request->path, NULL);
    struct opening opening = {settings, &self->request};
    if (status.code != RPC_OK)
        call_end(&self->call, status);
    else
        self->inner = pacer_new(loop, request, &self->caller, open_inner, &opening);
    if (!self->inner)
        call_fail_to_hold(&self->call);
    return &self->call;
}
