/* Fuzzes JSON bodies. The input's first byte chooses the type, and the rest is the text. */
#include "rpc/protobuf/json/splitter.h"
#include "test/fuzz/support/mapping.h"

void fuzz_set_up(void) {}

/* Adds each value of the stream with its position, and returns how many there are. */
static size_t split(struct text stream, size_t piece_size, struct string *out) {
    struct json_splitter splitter = {0};
    size_t count = 0, end_of_last = 0;
    for (size_t at = 0; at < stream.length; at += piece_size) {
        struct text piece = {stream.data + at, size_min(piece_size, stream.length - at)};
        for (struct text part; piece.length;) {
            bool is_complete = json_splitter_next(&splitter, &piece, &part);
            string_add(out, part);
            if (!is_complete)
                continue;
            string_printf(out, "@%zu:%zu\n", splitter.origin.line, splitter.origin.column);
            end_of_last = out->length;
            count++;
        }
    }
    return count + (out->length > end_of_last);
}

void fuzz_one(struct text input) {
    const struct proto_message *type = mapping_take_type(&input);
    bool is_accepted = mapping_check_json(type, input);

    struct string whole = {0}, bytewise = {0};
    size_t value_count = split(input, input.length, &whole);
    CHECK(split(input, 1, &bytewise) == value_count);
    CHECK_SAME(string_text(&whole), string_text(&bytewise));
    CHECK(!is_accepted || value_count <= 1);
    string_fini(&whole);
    string_fini(&bytewise);
}
