/* Fuzzes gRPC's framing, timeouts and statuses. The input's first byte chooses the encoding and the
 * size of the pieces. The rest is tried as a stream, as a timeout and as a status. */
#include "rpc/base/budget.h"
#include "rpc/call/metadata.h"
#include "rpc/grpc/message.h"
#include "test/fuzz/support/fuzz.h"

enum { MESSAGE_SIZE = 70000 };

void fuzz_set_up(void) {}

/* Frames each message again. Returns whether the stream was whole messages and nothing else. */
static bool reframe(struct text stream, enum grpc_encoding encoding, size_t piece_size,
                    struct string *out) {
    struct grpc_reader reader = {.message_size = MESSAGE_SIZE, .encoding = encoding};
    struct status failure = {0};
    for (struct slice rest = slice_of(stream); rest.length && !failure.code;) {
        for (struct slice piece = slice_take(&rest, piece_size); piece.length && !failure.code;) {
            enum grpc_read outcome = grpc_reader_read(&reader, &piece, &failure);
            CHECK((outcome == GRPC_READ_FAILED) == (failure.message != NULL));
            size_t length = reader.message.length;
            CHECK(length <= MESSAGE_SIZE);
            if (outcome != GRPC_READ_MESSAGE)
                continue;
            uint8_t prefix[GRPC_PREFIX_SIZE];
            string_add(out, slice_text(grpc_prefix(length, reader.is_compressed, prefix)));
            buffer_peek(&reader.message, string_extend(out, length), length);
            buffer_clear(&reader.message);
        }
    }
    bool is_whole = !failure.code && !grpc_reader_is_in_message(&reader);
    status_fini(&failure);
    grpc_reader_fini(&reader);
    return is_whole;
}

static void check_framing(struct text stream, enum grpc_encoding encoding, size_t piece_size) {
    struct string whole = {0}, pieced = {0};
    bool is_whole = reframe(stream, encoding, stream.length, &whole);
    CHECK(reframe(stream, encoding, piece_size, &pieced) == is_whole);
    CHECK(text_equals(string_text(&whole), string_text(&pieced)));
    if (encoding == GRPC_ENCODING_OPAQUE)
        CHECK(text_starts_with(stream, string_text(&whole)) &&
              is_whole == (whole.length == stream.length));
    CHECK(budget_used() == 0);
    string_fini(&whole);
    string_fini(&pieced);
}

/* Forwarding a timeout must never lengthen it, or shorten it by more than rounding does. */
static void check_timeout(struct text value) {
    int64_t timeout_ns, passed_ns;
    if (!grpc_timeout_parse(value, &timeout_ns))
        return;
    CHECK(timeout_ns >= 0);
    char storage[GRPC_TIMEOUT_SIZE];
    struct text passed = grpc_timeout_format(timeout_ns, storage);
    CHECK(passed.length <= 9 && grpc_timeout_parse(passed, &passed_ns));
    CHECK(passed_ns <= timeout_ns && timeout_ns - passed_ns <= timeout_ns / 100000);
}

/* `value` is "CODE:MESSAGE". The forwarded status must be a legal field with the same meaning. */
static void check_status(struct text value) {
    struct headers received = {0}, sent = {0};
    headers_add(&received, TEXT("grpc-status"), text_split(&value, ':'));
    headers_add(&received, TEXT("grpc-message"), value.data ? value : TEXT(""));
    struct status status = {0}, again = {0};
    CHECK(grpc_read_status(&received, &status) && status.code < RPC_CODE_COUNT);
    grpc_add_status(&sent, &status);
    struct text encoded = headers_find(&sent, TEXT("grpc-message"));
    CHECK(encoded.length <= GRPC_STATUS_MESSAGE_SIZE);
    for (size_t i = 0; i < encoded.length; i++)
        CHECK(encoded.data[i] >= ' ' && encoded.data[i] <= '~');
    CHECK(grpc_read_status(&sent, &again) && again.code == status.code);
    struct text message = status_message(&status);
    CHECK(fuzz_is_utf8(status_message(&again)));
    if (fuzz_is_utf8(message) && 3 * message.length < GRPC_STATUS_MESSAGE_SIZE)
        CHECK_SAME(text_trim(message), text_trim(status_message(&again)));
    status_fini(&status);
    status_fini(&again);
    headers_fini(&received);
    headers_fini(&sent);
}

void fuzz_one(struct text input) {
    uint8_t choice = fuzz_take_byte(&input);
    check_framing(input, choice & 3, 1 + (size_t)(choice >> 2));
    check_timeout(input);
    check_status(input);
}
