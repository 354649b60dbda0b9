#include "test/support/unit.h"

static void split_tells_an_empty_rest_from_an_absent_one(void **state) {
    struct text rest = TEXT("a,,b,");
    assert_text(text_split(&rest, ','), "a");
    assert_text(text_split(&rest, ','), "");
    assert_text(text_split(&rest, ','), "b");
    assert_text(rest, "");
    assert_text(text_split(&rest, ','), "");
    assert_text(rest, "(absent)");
}

static void a_line_ends_in_lf_crlf_or_cr(void **state) {
    struct text rest = TEXT("a\nb\r\n\rc");
    assert_text(text_split_line(&rest), "a");
    assert_text(text_split_line(&rest), "b");
    assert_text(text_split_line(&rest), "");
    assert_text(text_split_line(&rest), "c");
    assert_text(rest, "(absent)");
}

static void only_a_whole_escape_is_decoded(void **state) {
    struct text rest = TEXT("%2fa%g0%4");
    for (const char *expected = "/a%g0%4"; *expected; expected++)
        assert_int_equal(text_take_unescaped(&rest), *expected);
    assert_text(rest, "");
}

static void tokens_match_whole_in_any_case_and_without_blanks(void **state) {
    assert_true(text_has_token(TEXT("keep-alive,\t Upgrade "), TEXT("upgrade")));
    assert_false(text_has_token(TEXT("upgrades, up"), TEXT("upgrade")));
    assert_false(text_has_token((struct text){0}, TEXT("upgrade")));
    assert_text(text_trim(TEXT(" \t ")), "");
}

static void clip_cuts_between_characters(void **state) {
    static const size_t lengths[] = {0, 1, 1, 3, 3, 3, 3, 7, 7};
    for (size_t limit = 0; limit < LENGTH(lengths); limit++)
        assert_int_equal(text_clip(TEXT("aé🔥"), limit).length, lengths[limit]);
}

static void numbers_are_digits_only_and_never_wrap(void **state) {
    static const char *const bad[] = {"",
                                      "-1",
                                      "+1",
                                      " 1",
                                      "1 ",
                                      "0x1",
                                      "1:",
                                      "\xff",
                                      "18446744073709551616",
                                      "99999999999999999999"};
    uint64_t number = 0;
    char storage[NUMBER_TEXT_SIZE];
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(text_to_number(text_of(bad[i]), UINT64_MAX, &number));
    assert_false(text_to_number(TEXT("256"), 255, &number));
    assert_true(text_to_number(TEXT("18446744073709551615"), UINT64_MAX, &number));
    assert_text(text_from_number(number, storage), "18446744073709551615");
    assert_text(text_from_number(0, storage), "0");
}

static void only_well_formed_utf8_is_a_character(void **state) {
    static const char *const good[] = {
        "\x7f",         "\xc2\x80",         "\xe0\xa0\x80",    "\xed\x9f\xbf",
        "\xee\x80\x80", "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"};
    static const char *const bad[] = {
        "",         "\x80",  "\xc1\xbf",         "\xe0\x9f\xbf",     "\xed\xa0\x80",
        "\xe2\x82", "\xc3(", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xff"};
    for (size_t i = 0; i < LENGTH(good); i++)
        assert_int_equal(text_character_length(text_of(good[i])), strlen(good[i]));
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_int_equal(text_character_length(text_of(bad[i])), 0);
    assert_int_equal(text_utf8_length(TEXT("a\xc2\x80\xe2\x82z")), 3);
    assert_true(text_is_utf8((struct text){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(split_tells_an_empty_rest_from_an_absent_one),
        cmocka_unit_test(a_line_ends_in_lf_crlf_or_cr),
        cmocka_unit_test(only_a_whole_escape_is_decoded),
        cmocka_unit_test(tokens_match_whole_in_any_case_and_without_blanks),
        cmocka_unit_test(clip_cuts_between_characters),
        cmocka_unit_test(numbers_are_digits_only_and_never_wrap),
        cmocka_unit_test(only_well_formed_utf8_is_a_character),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
