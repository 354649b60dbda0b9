#include "rpc/call/headers.h"
#include "rpc/call/metadata.h"
#include "test/support/unit.h"

static void find_gives_the_first_value_and_remove_takes_them_all(void **state) {
    struct headers headers = {0};
    headers_add(&headers, TEXT("a"), TEXT("1"));
    headers_add(&headers, TEXT("ab"), TEXT(""));
    headers_add_number(&headers, TEXT("a"), 22);
    assert_int_equal(headers_size(&headers), 7 + 3 * HEADER_OVERHEAD);
    struct text taken = headers_find(&headers, TEXT("a"));
    headers_remove(&headers, TEXT("a"));
    assert_int_equal(headers_size(&headers), 2 + HEADER_OVERHEAD);
    assert_text(taken, "1");
    assert_text(headers_find(&headers, TEXT("a")), "(absent)");
    assert_text(headers_find(&headers, TEXT("ab")), "");
    headers_fini(&headers);
}

static void growth_keeps_the_order_even_when_adding_the_blocks_own_text(void **state) {
    struct headers headers = {0}, copy = {0};
    char digits[NUMBER_TEXT_SIZE];
    headers_add_number(&headers, TEXT("x-name"), 0);
    for (size_t i = 1; i < 500; i++)
        headers_add_number(&headers, headers.fields[i - 1].name, i);
    headers.is_broken = true;
    headers_add_all(&copy, &headers);
    headers_fini(&headers);
    assert_true(copy.is_broken);
    assert_int_equal(copy.count, 500);
    for (size_t i = 0; i < copy.count; i++) {
        assert_text(copy.fields[i].name, "x-name");
        assert_true(text_equals(copy.fields[i].value, text_from_number(i, digits)));
    }
    headers_fini(&copy);
}

static void a_copy_of_a_constant_block_can_be_added_to_and_finished(void **state) {
    struct headers untouched = grpc_plain_success, extended = grpc_plain_success;
    headers_add(&extended, TEXT("x-name"), TEXT("1"));
    assert_text(headers_find(&extended, TEXT("grpc-status")), "0");
    assert_text(headers_find(&extended, TEXT("x-name")), "1");
    headers_fini(&extended);
    headers_fini(&untouched);
    assert_true(grpc_is_plain_success(&grpc_plain_success));
}

static void a_replaced_value_keeps_its_place_whether_it_shrinks_or_grows(void **state) {
    char long_value[1000];
    memset(long_value, 'x', sizeof long_value);
    struct text values[] = {TEXT("/a"), TEXT("/a/longer/one"), {long_value, sizeof long_value}};
    struct headers headers = {0};
    headers_add(&headers, TEXT(":path"), TEXT("/first"));
    headers_add(&headers, TEXT("b"), TEXT("c"));
    for (size_t i = 0; i < LENGTH(values); i++) {
        headers_replace(&headers, 0, values[i]);
        assert_true(text_equals(headers.fields[0].value, values[i]));
        assert_text(headers_find(&headers, TEXT("b")), "c");
        assert_int_equal(headers_size(&headers),
                         strlen(":pathbc") + values[i].length + 2 * (size_t)HEADER_OVERHEAD);
    }
    headers_fini(&headers);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(find_gives_the_first_value_and_remove_takes_them_all),
        cmocka_unit_test(growth_keeps_the_order_even_when_adding_the_blocks_own_text),
        cmocka_unit_test(a_copy_of_a_constant_block_can_be_added_to_and_finished),
        cmocka_unit_test(a_replaced_value_keeps_its_place_whether_it_shrinks_or_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
