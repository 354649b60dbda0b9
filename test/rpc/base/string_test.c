#include "rpc/base/string.h"
#include "test/support/unit.h"

static void string_stays_terminated_as_it_grows(void **state) {
    struct string string = {0};
    assert_text(string_text(&string), "");
    for (size_t i = 0; i < 1000; i++) {
        string_printf(&string, "%zu", i % 10);
        assert_int_equal(strlen(string.data), i + 1);
    }
    assert_string_equal(string.data + 988, "890123456789");
    string_fini(&string);
}

static void broken_string_takes_nothing_more(void **state) {
    struct string string = {.is_broken = true};
    string_add(&string, TEXT("a"));
    string_printf(&string, "%d", 1);
    assert_null(string_extend(&string, 1));
    assert_text(string_text(&string), "");
}

static void json_escapes_controls_and_replaces_what_is_not_utf8(void **state) {
    struct string string = {0};
    string_add_json(&string, TEXT("a\"\\\n\t\0é\xff!"));
    string_add_json(&string, (struct text){0});
    assert_string_equal(string.data, "\"a\\\"\\\\\\n\\u0009\\u0000é\\ufffd!\"\"\"");
    string_fini(&string);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(string_stays_terminated_as_it_grows),
        cmocka_unit_test(broken_string_takes_nothing_more),
        cmocka_unit_test(json_escapes_controls_and_replaces_what_is_not_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
