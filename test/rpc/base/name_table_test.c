#include "rpc/base/name_table.h"
#include "test/support/unit.h"

enum { NAMES = 200, STEPS = 20000 };

static void table_agrees_with_an_array_as_names_come_and_go(void **state) {
    struct name_table table = {0};
    bool is_in[NAMES] = {0};
    bool *names[NAMES];
    for (size_t i = 0; i < NAMES; i++)
        names[i] = &is_in[i];
    for (uint32_t step = 0, random = 1; step < STEPS; step++) {
        random = random * 1664525 + 1013904223;
        size_t i = (random >> 16) % NAMES;
        assert_ptr_equal(name_table_find(&table, NAME_OF_POINTER(names[i])),
                         is_in[i] ? names[i] : NULL);
        if (is_in[i])
            name_table_remove(&table, NAME_OF_POINTER(names[i]));
        else
            assert_true(name_table_add(&table, NAME_OF_POINTER(names[i]), names[i]));
        is_in[i] = !is_in[i];
    }
    for (size_t i = 0; i < NAMES; i++)
        if (is_in[i])
            name_table_remove(&table, NAME_OF_POINTER(names[i]));
    assert_null(table.entries);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(table_agrees_with_an_array_as_names_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
