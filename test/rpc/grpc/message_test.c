#include "rpc/base/budget.h"
#include "rpc/base/string.h"
#include "rpc/grpc/message.h"
#include "test/support/unit.h"

#define ZLIB_CONST
#include <zlib.h>

enum { ZLIB = MAX_WBITS, GZIP = 16 + MAX_WBITS, LIMIT = 64 << 10 };

static const char zeros[16 * LIMIT];

static void add_compressed(struct string *out, struct text plain, int format) {
    uint8_t packed[4096];
    z_stream stream = {.next_in = (const uint8_t *)plain.data,
                       .avail_in = (uInt)plain.length,
                       .next_out = packed,
                       .avail_out = sizeof packed};
    assert_int_equal(deflateInit2(&stream, 6, Z_DEFLATED, format, 8, Z_DEFAULT_STRATEGY), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    string_add(out, (struct text){(const char *)packed, stream.total_out});
    deflateEnd(&stream);
}

static void add_message(struct string *wire, struct text body, bool is_compressed) {
    uint8_t prefix[GRPC_PREFIX_SIZE];
    grpc_prefix(body.length, is_compressed, prefix);
    string_add(wire, (struct text){(const char *)prefix, sizeof prefix});
    string_add(wire, body);
}

static void add_compressed_message(struct string *wire, struct text plain, int format) {
    struct string body = {0};
    add_compressed(&body, plain, format);
    add_message(wire, string_text(&body), true);
    string_fini(&body);
}

/* Reads `first` bytes, then `step` at a time. Returns each message followed by "|", then "..." for
 * an unfinished one or the failure. Valid until the next call. */
static struct text transcribe(enum grpc_encoding encoding, struct text wire, size_t first,
                              size_t step) {
    static struct string out;
    out.length = 0;
    struct grpc_reader reader = {.message_size = LIMIT, .encoding = encoding};
    struct status failure = {0};
    struct slice rest = slice_of(wire), input = slice_take(&rest, first);
    while (failure.code == RPC_OK && (input.length || rest.length)) {
        if (!input.length)
            input = slice_take(&rest, step);
        if (grpc_reader_read(&reader, &input, &failure) == GRPC_READ_MESSAGE) {
            string_add(&out, unit_flatten(&reader.message));
            string_add(&out, reader.is_compressed ? TEXT("(compressed)|") : TEXT("|"));
            buffer_clear(&reader.message);
        }
        assert_in_range(reader.message.length, 0, LIMIT);
    }
    if (failure.code != RPC_OK)
        string_printf(&out, "%s: %s", rpc_code_name(failure.code), failure.message);
    else if (grpc_reader_is_in_message(&reader))
        string_add(&out, TEXT("..."));
    status_fini(&failure);
    grpc_reader_fini(&reader);
    assert_int_equal(budget_used(), 0);
    return string_text(&out);
}

static struct text transcribe_whole(enum grpc_encoding encoding, struct text wire) {
    return transcribe(encoding, wire, wire.length, 1);
}

static void messages_are_the_same_wherever_the_stream_is_split(void **state) {
    struct string wire = {0}, members = {0};
    add_message(&wire, TEXT("plain"), false);
    add_message(&wire, TEXT(""), false);
    add_compressed_message(&wire, TEXT("gzip"), GZIP);
    add_compressed_message(&wire, TEXT("deflate"), ZLIB);
    add_compressed_message(&wire, TEXT(""), GZIP);
    add_compressed(&members, TEXT("two "), GZIP);
    add_compressed(&members, TEXT("members"), GZIP);
    add_message(&wire, string_text(&members), true);
    add_message(&wire, TEXT(""), true);
    const char *expected = "plain||gzip|deflate||two members||";
    for (size_t split = 0; split <= wire.length; split++) {
        assert_text(transcribe(GRPC_ENCODING_ZLIB, string_text(&wire), split, SIZE_MAX), expected);
        assert_text(transcribe(GRPC_ENCODING_ZLIB, string_text(&wire), split, 1), expected);
    }
    string_fini(&wire);
    string_fini(&members);
}

static void inflation_may_reach_the_limit_but_a_bomb_stops_there(void **state) {
    static const size_t sizes[] = {LIMIT / 2, LIMIT - 1, LIMIT, LIMIT + 1, sizeof zeros};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        struct string wire = {0};
        add_compressed_message(&wire, (struct text){zeros, sizes[i]}, GZIP);
        for (size_t split = 0; split <= wire.length; split += 1 + split / 128 * 64) {
            struct text read = transcribe(GRPC_ENCODING_ZLIB, string_text(&wire), split, SIZE_MAX);
            if (sizes[i] <= LIMIT)
                assert_int_equal(read.length, sizes[i] + 1);
            else
                assert_text_contains(read, "RESOURCE_EXHAUSTED: a message exceeds 65536 bytes");
        }
        string_fini(&wire);
    }
}

static void damaged_compression_fails(void **state) {
    struct string body = {0};
    add_compressed(&body, TEXT("payload"), GZIP);
    for (size_t length = 1; length < body.length; length++) {
        struct string wire = {0};
        add_message(&wire, (struct text){body.data, length}, true);
        assert_text(transcribe_whole(GRPC_ENCODING_ZLIB, string_text(&wire)),
                    "INTERNAL: a compressed message is cut short");
        wire.length--;
        assert_text(transcribe_whole(GRPC_ENCODING_ZLIB, string_text(&wire)), "...");
        string_fini(&wire);
    }
    string_fini(&body);
    assert_text_contains(transcribe_whole(GRPC_ENCODING_ZLIB, TEXT("\1\0\0\0\4junk")),
                         "INTERNAL: a compressed message is corrupt");
}

static void prefix_alone_is_enough_to_refuse_a_message(void **state) {
    assert_text_contains(transcribe_whole(GRPC_ENCODING_NONE, TEXT("<html")), "is not gRPC");
    assert_text_contains(transcribe_whole(GRPC_ENCODING_NONE, TEXT("\0\0\1\0\1")), "exceeds");
    assert_text(transcribe_whole(GRPC_ENCODING_NONE, TEXT("\0\0\1\0\0")), "...");
    assert_text_contains(transcribe_whole(GRPC_ENCODING_NONE, TEXT("\1\0\0\0\1")), "neither");
    assert_text_contains(transcribe_whole(GRPC_ENCODING_UNSUPPORTED, TEXT("\1\0\0\0\1")),
                         "neither");
}

static void opaque_reader_leaves_a_message_compressed(void **state) {
    assert_text(transcribe_whole(GRPC_ENCODING_OPAQUE, TEXT("\1\0\0\0\1x\0\0\0\0\1y")),
                "x(compressed)|y|");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_are_the_same_wherever_the_stream_is_split),
        cmocka_unit_test(inflation_may_reach_the_limit_but_a_bomb_stops_there),
        cmocka_unit_test(damaged_compression_fails),
        cmocka_unit_test(prefix_alone_is_enough_to_refuse_a_message),
        cmocka_unit_test(opaque_reader_leaves_a_message_compressed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
