/* Fuzzes the parsers of gRPC-Web and Connect. The input's first byte chooses the size of the
 * pieces. The rest is tried as a text body, as a GET's query and as an error's details. */
#include "rpc/codecs/web/base64_stream.h"
#include "rpc/codecs/web/connect.h"
#include "rpc/codecs/web/connect_query.h"
#include "rpc/grpc/details.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/json/base64.h"
#include "test/fuzz/support/fuzz.h"

static const struct proto_message *any_json;

void fuzz_set_up(void) {
    any_json = proto_pool_any_type(fuzz_pool(), TEXT(GRPC_TYPE_URL "google.protobuf.Value"));
    CHECK(any_json);
}

static bool decode(struct text body, size_t piece_size, struct string *out) {
    struct base64_stream stream = {0};
    for (struct slice rest = slice_of(body); rest.length;)
        if (!base64_stream_read(&stream, slice_text(slice_take(&rest, piece_size)), out))
            return false;
    return base64_stream_end(&stream, out);
}

static void check_any_split_reads_alike(struct text body, size_t piece_size) {
    struct string whole = {0}, pieced = {0};
    bool is_valid = decode(body, body.length, &whole);
    CHECK(decode(body, piece_size, &pieced) == is_valid);
    if (is_valid)
        CHECK_SAME(string_text(&whole), string_text(&pieced));
    string_fini(&whole);
    string_fini(&pieced);
}

static void check_padded_pieces_read_back(struct text bytes, size_t piece_size) {
    struct string body = {0}, decoded = {0};
    for (struct slice rest = slice_of(bytes); rest.length;)
        base64_encode(&body, slice_text(slice_take(&rest, piece_size)));
    CHECK(decode(string_text(&body), piece_size, &decoded));
    CHECK_SAME(string_text(&decoded), bytes);
    string_fini(&body);
    string_fini(&decoded);
}

static void check_query(struct text input) {
    struct string message = {0}, target = {0}, again = {0};
    struct connect_query query = connect_query_parse(input);
    if (fuzz_succeeded(connect_query_message(&query, &message), RPC_INVALID_ARGUMENT))
        CHECK(message.length <= query.message.length);

    string_add(&target, TEXT("/a.B/C?encoding=proto&message="));
    for (size_t i = 0; i < input.length; i++)
        string_printf(&target, "%%%02X", (uint8_t)input.data[i]);
    query = connect_query_parse(string_text(&target));
    CHECK(connect_query_message(&query, &again).code == RPC_OK);
    CHECK_SAME(string_text(&again), input);
    string_fini(&message);
    string_fini(&target);
    string_fini(&again);
}

/* Whatever a backend sends, the caller gets valid JSON. */
static void check_error(struct text input) {
    struct string details = {0}, json = {0}, wire = {0};
    struct status status = status_new(RPC_ABORTED, "%.*s", TEXT_ARGS(input));
    base64_encode(&details, input);
    headers_add(&status.trailers, GRPC_DETAILS_HEADER, string_text(&details));
    connect_add_error(&json, &status);
    CHECK(!protobuf_from_json(any_json, string_text(&json), (struct json_options){0}, &wire).code);
    status_fini(&status);
    string_fini(&details);
    string_fini(&json);
    string_fini(&wire);
}

void fuzz_one(struct text input) {
    size_t piece_size = 1 + fuzz_take_byte(&input) % 16;
    check_any_split_reads_alike(input, piece_size);
    check_padded_pieces_read_back(input, piece_size);
    check_query(input);
    check_error(input);
}
