#include "rpc/protobuf/json/splitter.h"

#include "test/support/unit.h"

/* Lists each value as "LINE:COLUMN<VALUE>", and then whatever was left unfinished. */
static void split(struct text stream, size_t piece_size, struct string *listing) {
    struct json_splitter splitter = {0};
    struct string value = {0};
    for (size_t i = 0; i < stream.length; i += piece_size) {
        struct text piece = {stream.data + i, size_min(piece_size, stream.length - i)};
        for (struct text part; piece.length;) {
            bool is_complete = json_splitter_next(&splitter, &piece, &part);
            string_add(&value, part);
            if (!is_complete)
                continue;
            string_printf(listing, "%zu:%zu<%s>", splitter.origin.line, splitter.origin.column,
                          value.data);
            value.length = 0;
        }
    }
    string_add(listing, string_text(&value));
    string_fini(&value);
}

/* The result must not depend on how the stream is cut into pieces. */
static void assert_splits(const char *stream, const char *expected) {
    for (size_t size = 1; size <= strlen(stream); size++) {
        struct string listing = {0};
        split(text_of(stream), size, &listing);
        assert_text(string_text(&listing), expected);
        string_fini(&listing);
    }
}

static void values_may_share_a_line_or_span_several(void **state) {
    assert_splits("{}\r\n\n  {\n \"a\": [{}]\n}[1] \n", "1:1<{}>3:3<{\n \"a\": [{}]\n}>5:2<[1]>");
}

static void brackets_and_escaped_quotes_in_strings_do_not_count(void **state) {
    assert_splits("{\"}\\\"]\":\"\\\\\"}{}", "1:1<{\"}\\\"]\":\"\\\\\"}>1:14<{}>");
}

static void scalars_are_values_too(void **state) {
    assert_splits("\"\xc3\xa9\" 12\nnull{}3", "1:1<\"\xc3\xa9\">1:5<12>2:1<null>2:5<{}>3");
}

static void byte_order_marks_between_values_are_dropped(void **state) {
    assert_splits("\xef\xbb\xbf{}", "1:1<{}>");
    assert_splits("\xef\xbb\xbf \n", "");
    assert_splits("\xef\xbb{}", "1:1<\xef\xbb>1:2<{}>");
    assert_splits(UTF8_BOM "{}\n" UTF8_BOM UTF8_BOM "{}" UTF8_BOM "1" UTF8_BOM "2 " UTF8_BOM,
                  "1:1<{}>2:1<{}>2:3<1>2:4<2>");
    assert_splits("[\"" UTF8_BOM "\"]", "1:1<[\"" UTF8_BOM "\"]>");
}

static void malformed_text_comes_out_as_a_value(void **state) {
    assert_splits("}, {}", "1:1<},>1:4<{}>");
    assert_splits("{\"a\n{}", "1:1<{\"a\n>2:1<{}>");
    assert_splits("{}{\"a\":", "1:1<{}>{\"a\":");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_may_share_a_line_or_span_several),
        cmocka_unit_test(brackets_and_escaped_quotes_in_strings_do_not_count),
        cmocka_unit_test(scalars_are_values_too),
        cmocka_unit_test(byte_order_marks_between_values_are_dropped),
        cmocka_unit_test(malformed_text_comes_out_as_a_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
