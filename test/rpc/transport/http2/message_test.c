/* Compares the gateway's validation of HTTP/2 messages with nghttp2's. */
#include "rpc/base/string.h"
#include "rpc/transport/http2/message.h"
#include "test/support/unit.h"

#include <nghttp2/nghttp2.h>

enum { MAX_FIELDS = 12, MAX_FRAMES = 4, HEAD_SIZE = 9 };

/* HEADERS if it has fields, and otherwise DATA. A message's last frame ends the stream. */
struct frame {
    struct header fields[MAX_FIELDS];
    size_t count, data_length;
};

struct message {
    bool is_reply, is_to_head;
    struct frame frames[MAX_FRAMES];
    size_t count;
};

static bool we_accept(const struct message *message) {
    struct http2_message state = {.is_reply = message->is_reply, .is_to_head = message->is_to_head};
    const char *error = NULL;
    for (size_t i = 0; i < message->count && !error; i++) {
        const struct frame *frame = &message->frames[i];
        bool is_last = i + 1 == message->count;
        struct headers block = {0};
        for (size_t j = 0; j < frame->count; j++)
            headers_add(&block, frame->fields[j].name, frame->fields[j].value);
        if (frame->count)
            error = http2_message_take_block(&state, &block, is_last);
        else if (frame->data_length)
            error = http2_message_take_data(&state, frame->data_length);
        if (!error && !frame->count && is_last)
            error = http2_message_end(&state);
        headers_fini(&block);
    }
    return !error;
}

static void add_frame(struct string *wire, uint8_t type, uint8_t flags, struct text payload) {
    CHECK(payload.length < 65536);
    uint8_t head[HEAD_SIZE] = {0,     (uint8_t)(payload.length >> 8), (uint8_t)payload.length, type,
                               flags, [8] = type != NGHTTP2_SETTINGS};
    string_add(wire, (struct text){(char *)head, sizeof head});
    string_add(wire, payload);
}

static void add_literal(struct string *block, struct text text) {
    CHECK(text.length < 127);
    string_add(block, (struct text){&(char){(char)text.length}, 1});
    string_add(block, text);
}

static void serialise(const struct message *message, struct string *wire) {
    if (!message->is_reply)
        string_add(wire, TEXT(NGHTTP2_CLIENT_MAGIC));
    add_frame(wire, NGHTTP2_SETTINGS, 0, TEXT(""));
    for (size_t i = 0; i < message->count; i++) {
        const struct frame *frame = &message->frames[i];
        uint8_t flags = i + 1 == message->count ? NGHTTP2_FLAG_END_STREAM : 0;
        struct string block = {0};
        for (size_t j = 0; j < frame->count; j++) {
            string_add(&block, TEXT("\0"));
            add_literal(&block, frame->fields[j].name);
            add_literal(&block, frame->fields[j].value);
        }
        if (frame->count)
            add_frame(wire, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, string_text(&block));
        else
            add_frame(wire, NGHTTP2_DATA, flags, (struct text){"12345678", frame->data_length});
        string_fini(&block);
    }
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *has_ended) {
    *(bool *)has_ended |= frame->hd.stream_id && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    return 0;
}

static void send_request(nghttp2_session *session, bool is_head) {
    nghttp2_nv method = {(uint8_t *)":method", (uint8_t *)(is_head ? "HEAD" : "POST"), 7, 4, 0};
    assert_int_equal(nghttp2_submit_request(session, NULL, &method, 1, NULL, NULL), 1);
    for (const uint8_t *unused; nghttp2_session_mem_send(session, &unused) > 0;) {
    }
}

static bool nghttp2_accepts(const struct message *message) {
    bool has_ended = false;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    nghttp2_session *session;
    CHECK(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
    CHECK((message->is_reply ? nghttp2_session_client_new2 : nghttp2_session_server_new2)(
              &session, callbacks, &has_ended, options) == 0);
    if (message->is_reply)
        send_request(session, message->is_to_head);
    struct string wire = {0};
    serialise(message, &wire);
    nghttp2_session_mem_recv(session, (const uint8_t *)wire.data, wire.length);
    string_fini(&wire);
    nghttp2_session_del(session);
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return has_ended;
}

static bool has_field(const struct frame *frame, struct text name) {
    for (size_t i = 0; i < frame->count; i++)
        if (text_equals(frame->fields[i].name, name))
            return true;
    return false;
}

static bool has_status_below_100(const struct message *message) {
    for (size_t i = 0; i < message->count; i++) {
        const struct frame *frame = &message->frames[i];
        for (size_t j = 0; j < frame->count; j++)
            if (text_equals(frame->fields[j].name, TEXT(":status")) &&
                text_starts_with(frame->fields[j].value, TEXT("0")))
                return true;
    }
    return false;
}

/* Returns true if the gateway accepts the message. It is stricter than nghttp2 only about a
 * content-length in trailers, and a status below 100. */
static bool assert_same_result(const struct message *message) {
    bool ours = we_accept(message), theirs = nghttp2_accepts(message);
    bool has_late_length = message->count > 1 &&
                           has_field(&message->frames[message->count - 1], TEXT("content-length"));
    if (ours == theirs || (!ours && (has_late_length || has_status_below_100(message))))
        return ours;
    for (const struct frame *frame = message->frames; frame < message->frames + message->count;
         frame++) {
        print_error("%s of %zu\n", frame->count ? "HEADERS" : "DATA",
                    frame->count + frame->data_length);
        for (size_t i = 0; i < frame->count; i++)
            print_error("  %.*s: %.*s\n", TEXT_ARGS(frame->fields[i].name),
                        TEXT_ARGS(frame->fields[i].value));
    }
    fail_msg("only %s accepts this %s", ours ? "fangate" : "nghttp2",
             message->is_reply ? "reply" : "request");
    return false;
}

#define FIELD(name, value) \
    { TEXT_INIT(name), TEXT_INIT(value) }

static const struct frame request = {{FIELD(":method", "POST"), FIELD(":scheme", "http"),
                                      FIELD(":authority", "host:1"), FIELD(":path", "/a/b"),
                                      FIELD("name", "a value that takes up several words")},
                                     .count = 5};
static const struct frame reply = {
    {FIELD(":status", "200"), FIELD("content-type", "application/grpc")}, .count = 2};

static void every_byte_in_every_place_gets_nghttp2s_result(void **state) {
    for (int is_reply = 0; is_reply < 2; is_reply++) {
        const struct frame *valid = is_reply ? &reply : &request;
        for (size_t part = 0; part < 2 * valid->count; part++) {
            struct message message = {.is_reply = is_reply, .frames = {*valid}, .count = 1};
            struct header *field = &message.frames[0].fields[part / 2];
            struct text *text = part % 2 ? &field->value : &field->name, original = *text;
            char altered[64];
            *text = (struct text){altered, original.length};
            for (size_t i = 0; i < 256 * original.length; i++) {
                memcpy(altered, original.data, original.length);
                altered[i / 256] = (char)i;
                /* Only newer versions of nghttp2 refuse userinfo. */
                if ((char)i != '@' || !text_equals(field->name, TEXT(":authority")))
                    assert_same_result(&message);
            }
        }
    }
}

static struct header any_field(uint64_t *random) {
    static const struct header fields[] = {FIELD(":method", "GET"),
                                           FIELD(":method", "CONNECT"),
                                           FIELD(":method", "OPTIONS"),
                                           FIELD(":method", ""),
                                           FIELD(":scheme", "HTTPS"),
                                           FIELD(":scheme", "ftp+x"),
                                           FIELD(":scheme", "1x"),
                                           FIELD(":scheme", " http"),
                                           FIELD(":scheme", ""),
                                           FIELD(":authority", "a"),
                                           FIELD(":authority", ""),
                                           FIELD(":path", "*"),
                                           FIELD(":path", "x"),
                                           FIELD(":path", ""),
                                           FIELD(":protocol", "websocket"),
                                           FIELD(":status", "100"),
                                           FIELD(":status", "101"),
                                           FIELD(":status", "204"),
                                           FIELD(":status", "304"),
                                           FIELD(":status", "099"),
                                           FIELD(":status", "20"),
                                           FIELD(":status", "2000"),
                                           FIELD(":", "x"),
                                           FIELD("", "x"),
                                           FIELD("host", "a"),
                                           FIELD("host", "a b"),
                                           FIELD("host", ""),
                                           FIELD("content-length", "0"),
                                           FIELD("content-length", "3"),
                                           FIELD("content-length", "06"),
                                           FIELD("content-length", "+3"),
                                           FIELD("content-length", ""),
                                           FIELD("content-length", "9223372036854775808"),
                                           FIELD("te", "Trailers"),
                                           FIELD("te", "gzip"),
                                           FIELD("te", ""),
                                           FIELD("connection", "close"),
                                           FIELD("keep-alive", "1"),
                                           FIELD("proxy-connection", "x"),
                                           FIELD("upgrade", "h2c"),
                                           FIELD("transfer-encoding", "chunked"),
                                           FIELD("grpc-status", "0"),
                                           FIELD("x", ""),
                                           FIELD("x", " padded\t"),
                                           FIELD("content-type", "a\nb")};
    return fields[unit_random(random, LENGTH(fields))];
}

/* Adds a field, replaces one or its value, or drops one. */
static void mutate(struct frame *frame, uint64_t *random) {
    struct header field = any_field(random);
    size_t place = unit_random(random, (uint32_t)frame->count);
    uint32_t way = unit_random(random, 5);
    for (size_t i = 0; way < 2 && i < frame->count; i++)
        if (text_equals(frame->fields[i].name, field.name))
            frame->fields[i] = field;
    if (way == 2)
        frame->fields[frame->count++] = field;
    if (way == 3)
        frame->fields[place] = field;
    if (way == 4 && frame->count > 1)
        memmove(&frame->fields[place], &frame->fields[place + 1],
                (--frame->count - place) * sizeof field);
}

static void random_messages_get_nghttp2s_result(void **state) {
    enum { ROUNDS = 100000 };
    static const struct frame trailers = {{FIELD("grpc-status", "0")}, .count = 1};
    uint64_t random = 1;
    size_t accepted = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        struct message message = {.is_reply = round % 2,
                                  .is_to_head = round % 8 == 1,
                                  .count = 1 + unit_random(&random, MAX_FRAMES)};
        for (size_t i = 0; i < message.count; i++) {
            struct frame *frame = &message.frames[i];
            uint32_t kind = i ? unit_random(&random, 8) : 0;
            *frame = kind == 0  ? (message.is_reply ? reply : request)
                     : kind < 3 ? trailers
                                : (struct frame){.data_length = kind < 5 ? 0 : 3};
            for (uint32_t left = unit_random(&random, 4); frame->count && left; left--)
                mutate(frame, &random);
        }
        accepted += assert_same_result(&message);
    }
    assert_in_range(accepted, ROUNDS / 10, ROUNDS / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_in_every_place_gets_nghttp2s_result),
        cmocka_unit_test(random_messages_get_nghttp2s_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
