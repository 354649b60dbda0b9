/* Fuzzes the reading of fields from a request's body. The input is a byte that chooses the type, a
 * byte of the options below, and then the body. */
#include "gateway/keys/first_message.h"
#include "test/fuzz/support/mapping.h"

enum { IS_JSON = 1, IS_PREFIXED = 2, IS_TYPED = 4, IS_STREAM = 8, IS_GZIP = 16, IS_TEXT = 32 };
enum { MESSAGE_SIZE = 8 << 10 };

static const char *const paths[] = {"one_string",
                                    "oneInt64",
                                    "one_uint32",
                                    "one_sint32",
                                    "one_fixed64",
                                    "one_bool",
                                    "one_bytes",
                                    "color",
                                    "maybe_text",
                                    "many_int32",
                                    "child.child.label",
                                    "branch.number",
                                    "scalars.color",
                                    "number",
                                    "model",
                                    "user.id",
                                    NULL};

void fuzz_set_up(void) {}

static void add_paths(struct field_set *fields) {
    for (size_t i = 0; paths[i]; i++)
        CHECK(field_set_add(fields, paths[i]));
}

static void describe(const struct field_set *fields, struct string *out) {
    for (size_t i = 0; paths[i]; i++) {
        uint64_t hash = 0;
        bool has_hash = field_set_hash(fields, paths[i], &hash);
        CHECK(!has_hash || (!fields->problem && field_set_may_have(fields, paths[i])));
        CHECK(!fields->problem || field_set_is_uncertain(fields, paths[i], TEXT("a")));
        field_set_describe(fields, paths[i], out);
        string_printf(out, " %llx %d%d\n", (unsigned long long)hash,
                      field_set_equals(fields, paths[i], TEXT("1")),
                      field_set_is_uncertain(fields, paths[i], TEXT("a")));
    }
}

/* Feeds the body in pieces. The bytes that were taken must be held unchanged. */
static void read_body(const struct first_message_settings *settings, const struct request *request,
                      struct text body, size_t piece_size, struct string *out) {
    struct first_message message;
    struct field_set fields = {0};
    struct status status = {0};
    size_t taken = 0;
    add_paths(&fields);
    first_message_init(&message, request, settings);
    while (taken < body.length && !message.is_complete && status.code == RPC_OK) {
        struct slice piece = slice_of(text_after(body, taken));
        size_t length = piece.length = size_min(piece.length, piece_size);
        status = first_message_add(&message, &piece);
        taken += length - piece.length;
    }
    if (status.code == RPC_OK) {
        CHECK(taken == message.prefix_length + message.body.length);
        CHECK(text_starts_with(body, (struct text){(char *)message.prefix, message.prefix_length}));
        CHECK(text_starts_with(text_after(body, message.prefix_length),
                               slice_text(buffer_next(&message.body, (struct slice){0}))));
        status = first_message_read(&message, &fields, NULL);
    }
    CHECK(status.code == RPC_OK || status.code == RPC_INVALID_ARGUMENT ||
          status.code == RPC_RESOURCE_EXHAUSTED);
    string_add(out, status_message(&status));
    if (status.code == RPC_OK)
        describe(&fields, out);
    status_fini(&status);
    field_set_fini(&fields);
    first_message_fini(&message);
}

/* If the JSON converts and the reader is sure of a field, the converted message must agree. */
static void compare_with_conversion(const struct proto_message *type, struct text json) {
    struct string wire = {0};
    struct field_set before = {0}, after = {0};
    add_paths(&before);
    add_paths(&after);
    if (fuzz_succeeded(protobuf_from_json(type, json, (struct json_options){0}, &wire),
                       RPC_INVALID_ARGUMENT) &&
        fuzz_succeeded(field_set_read(&before, (struct message_view){json, true, type}, NULL),
                       RPC_INVALID_ARGUMENT)) {
        struct message_view converted = {string_text(&wire), false, type};
        CHECK(field_set_read(&after, converted, NULL).code == RPC_OK && !after.problem);
        for (size_t i = 0; paths[i]; i++) {
            uint64_t given = 0, sent = 0;
            bool has_same_presence = field_set_hash(&before, paths[i], &given) ==
                                     field_set_hash(&after, paths[i], &sent);
            CHECK((has_same_presence && given == sent) ||
                  field_set_is_uncertain(&before, paths[i], TEXT("\1")));
        }
    }
    field_set_fini(&before);
    field_set_fini(&after);
    string_fini(&wire);
}

void fuzz_one(struct text input) {
    const struct proto_message *type = mapping_take_type(&input);
    unsigned options = fuzz_take_byte(&input);
    struct proto_method method = {.input = type, .is_client_streaming = options & IS_STREAM};
    struct first_message_settings settings = {
        .layout = {options & IS_PREFIXED ? FRAMING_PREFIX : FRAMING_BODY, options & IS_JSON,
                   .encoding_header = "grpc-encoding"},
        .method = options & IS_TYPED ? &method : NULL,
        .message_size = MESSAGE_SIZE};
    struct request request = {0};
    if (options & IS_GZIP)
        headers_add(&request.headers, TEXT("grpc-encoding"), TEXT("gzip"));
    if (options & IS_TEXT) {
        headers_add(&request.headers, TEXT("content-type"), TEXT("application/grpc-web-text"));
        settings.layout = codec_find(&request)->layout(&request);
    }

    struct text body = fuzz_isolate(input);
    struct string whole = {0}, bytewise = {0};
    read_body(&settings, &request, body, SIZE_MAX, &whole);
    read_body(&settings, &request, body, 1, &bytewise);
    CHECK_SAME(string_text(&whole), string_text(&bytewise));
    if (type->well_known == PROTO_ORDINARY)
        compare_with_conversion(type, body);
    string_fini(&whole);
    string_fini(&bytewise);
    fuzz_release(body);
    headers_fini(&request.headers);
}
