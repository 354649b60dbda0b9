#include "rpc/protobuf/wire.h"

#include "test/support/unit.h"

static const char *error_of(struct text message) {
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; wire_next(&reader, &field);)
        continue;
    assert_int_equal(reader.rest.length, 0);
    return reader.error ? reader.error : "none";
}

static void varints_of_every_size_read_back(void **state) {
    for (unsigned bits = 0; bits < 64; bits++) {
        uint64_t value = UINT64_C(1) << bits;
        struct string out = {0};
        wire_add_varint(&out, WIRE_MAX_FIELD_NUMBER, value);
        assert_int_equal(wire_varint_size(value), bits / 7 + 1);
        assert_int_equal(out.length, 5 + bits / 7 + 1);
        struct wire_reader reader = {.rest = string_text(&out)};
        struct wire_field field = {0};
        assert_true(wire_next(&reader, &field));
        assert_int_equal(field.number, WIRE_MAX_FIELD_NUMBER);
        assert_int_equal(field.value, value);
        string_fini(&out);
    }
}

static void a_length_may_be_written_after_its_contents(void **state) {
    static const size_t lengths[] = {0, 1, 127, 128, 16383, 16384};
    static char contents[16384] = "abc";
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        struct string late = {0}, early = {0};
        struct text text = {contents, lengths[i]};
        size_t mark = wire_begin(&late, 3);
        string_add(&late, text);
        wire_end(&late, mark);
        wire_add_bytes(&early, 3, text);
        assert_true(text_equals(string_text(&late), string_text(&early)));
        string_fini(&late);
        string_fini(&early);
    }
}

static void a_group_is_one_field(void **state) {
    struct wire_reader reader = {.rest = TEXT("\x0b\x13\x08\x01\x14\x0c\x15\x01\x02\x03\x04")};
    struct wire_field field = {0};
    assert_true(wire_next(&reader, &field));
    assert_int_equal(field.type, WIRE_GROUP);
    assert_text(field.bytes, "\x13\x08\x01\x14");
    assert_true(wire_next(&reader, &field));
    assert_int_equal(field.value, 0x04030201);
    assert_false(wire_next(&reader, &field));
    assert_null(reader.error);
}

static void malformed_bytes_are_refused_with_a_cause(void **state) {
    const struct {
        struct text message;
        const char *error;
    } cases[] = {
        {TEXT("\x08"), "the message is cut short"},
        {TEXT("\x08\x80"), "the message is cut short"},
        {TEXT("\x0a\x02x"), "the message is cut short"},
        {TEXT("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), "the message is cut short"},
        {TEXT("\x0d\x01\x02\x03"), "the message is cut short"},
        {TEXT("\x0b\x08\x01"), "the message is cut short"},
        {TEXT("\x08\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"), "a varint is too long"},
        {TEXT("\x00\x00"), "a field number is out of range"},
        {TEXT("\x80\x80\x80\x80\x10\x00"), "a field number is out of range"},
        {TEXT("\x0e\x00"), "a wire type is unknown"},
        {TEXT("\x0c"), "a group ends that never began"},
        {TEXT("\x0b\x14"), "a group ends with another's number"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_string_equal(error_of(cases[i].message), cases[i].error);
}

static void groups_nest_only_to_the_limit(void **state) {
    char bytes[2 * (WIRE_MAX_DEPTH + 1)];
    memset(bytes, 0x0b, sizeof bytes / 2);
    memset(bytes + sizeof bytes / 2, 0x0c, sizeof bytes / 2);
    assert_string_equal(error_of((struct text){bytes + 1, sizeof bytes - 2}), "none");
    assert_string_equal(error_of((struct text){bytes, sizeof bytes}),
                        "groups are nested too deeply");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(varints_of_every_size_read_back),
        cmocka_unit_test(a_length_may_be_written_after_its_contents),
        cmocka_unit_test(a_group_is_one_field),
        cmocka_unit_test(malformed_bytes_are_refused_with_a_cause),
        cmocka_unit_test(groups_nest_only_to_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
