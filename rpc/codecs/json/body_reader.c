#include "rpc/codecs/json/body_reader.h"

#include "rpc/grpc/stream.h"

enum { MAX_PIECE = 16 << 10 }; /* Of a raw stream. */

static struct body_reader *reader_of(struct converter *parser) {
    return CONTAINER_OF(parser, struct body_reader, parser);
}

struct status json_to_request(const struct proto_method *method, struct text json,
                              struct json_options options, struct string *wire) {
    return protobuf_from_json(method->input, json, options, wire);
}

static bool may_read(const struct body_reader *self) {
    return self->inner && !call_has_ended(self->inner) && !converter_is_busy(&self->parser);
}

static void append_json(struct body_reader *self, struct slice part) {
    if (self->value.length + part.length > self->parser.message_size)
        call_fail(self->inner, RPC_RESOURCE_EXHAUSTED, "%s exceeds %zu bytes (limits.message_size)",
                  self->is_raw ? "the body" : "a JSON message", self->parser.message_size);
    else if (!buffer_add(&self->value, part))
        call_fail_no_memory(self->inner);
}

static void on_message(struct converter *parser, struct status *status, struct buffer *wire) {
    struct body_reader *self = reader_of(parser);
    if (status->code != RPC_OK)
        call_end(self->inner, status_take(status));
    /* A unary call starts only now, so that invalid JSON takes no slot and reaches no backend. */
    if (!self->is_stream)
        call_start(self->inner);
    self->uncredited += GRPC_PREFIX_SIZE + wire->length;
    grpc_send_message(self->inner, buffer_next(wire, (struct slice){0}));
}

static void parse_value(struct body_reader *self) {
    self->has_parsed = true;
    converter_take(&self->parser, &self->value, self->splitter.origin);
}

static void read_next_value(struct body_reader *self) {
    struct slice data = buffer_next(&self->unread, (struct slice){0});
    struct text rest = slice_text(data), part;
    bool is_complete = json_splitter_next(&self->splitter, &rest, &part);
    append_json(self, slice_of(part));
    buffer_drop(&self->unread, data.length - rest.length);
    self->pending_credit += data.length - rest.length;
    if (is_complete && may_read(self))
        parse_value(self);
}

static void read_next_piece(struct body_reader *self) {
    struct slice data = buffer_next(&self->unread, (struct slice){0});
    struct slice piece = slice_take(&data, size_min(MAX_PIECE, self->parser.message_size / 2 + 1));
    append_json(self, piece);
    buffer_drop(&self->unread, piece.length);
    self->pending_credit += piece.length;
    if (may_read(self))
        parse_value(self);
}

static void give_credit(struct body_reader *self) {
    size_t credit = self->uncredited < CALL_WINDOW && !self->is_reading ? self->pending_credit : 0;
    self->pending_credit -= credit;
    call_deliver_credit(self->outer, credit);
}

/* Gives no credit while it reads, because the caller may respond to credit by sending more data. */
void body_reader_read(struct body_reader *self) {
    self->is_reading = true;
    while (self->unread.length && may_read(self))
        (self->is_raw ? read_next_piece : read_next_value)(self);
    bool may_be_empty = self->is_stream && !self->is_raw;
    bool is_half_closed = self->outer->state == CALL_HALF_CLOSED;
    if (is_half_closed && may_read(self) &&
        (self->value.length || !(may_be_empty || self->has_parsed)))
        parse_value(self);
    if (is_half_closed && may_read(self) && self->inner->state == CALL_OPEN)
        call_half_close(self->inner);
    self->is_reading = false;
}

static void on_parser_idle(struct converter *parser) {
    body_reader_read(reader_of(parser));
    give_credit(reader_of(parser));
}

void body_reader_init(struct body_reader *self, const struct converter *settings,
                      struct call *outer, struct call *inner) {
    struct budget_account *account = settings->request->account;
    *self = (struct body_reader){.parser = *settings,
                                 .outer = outer,
                                 .inner = inner,
                                 .unread.account = account,
                                 .value = {.account = account, .is_contiguous = true},
                                 .is_stream = settings->method->is_client_streaming};
    self->parser.convert = json_to_request;
    self->parser.on_result = on_message;
    self->parser.on_idle = on_parser_idle;
}

void body_reader_start(struct body_reader *self) {
    if (self->is_stream && self->inner)
        call_start(self->inner);
}

void body_reader_send(struct body_reader *self, struct slice data) {
    if (!self->inner) {
        self->pending_credit += data.length;
    } else if (!self->is_stream) {
        append_json(self, data);
        self->pending_credit += data.length;
    } else if (buffer_add(&self->unread, data)) {
        body_reader_read(self);
    } else {
        call_fail_no_memory(self->inner);
    }
    give_credit(self);
}

void body_reader_on_credit(struct body_reader *self, size_t length) {
    self->uncredited -= length;
    give_credit(self);
}

void body_reader_on_done(struct body_reader *self) {
    self->inner = NULL;
    converter_fini(&self->parser);
    buffer_clear(&self->unread);
    buffer_clear(&self->value);
}
