#include "rpc/base/string.h"
#include "rpc/call/metadata.h"
#include "rpc/loop/loop.h"
#include "test/support/unit.h"

#define CENTURY (SECOND * 3600 * 24 * 36525)

/* -1 if it is refused. */
static int64_t parse(struct text value) {
    int64_t timeout_ns;
    return grpc_timeout_parse(value, &timeout_ns) ? timeout_ns : -1;
}

static void timeout_is_read_in_every_unit(void **state) {
    assert_int_equal(parse(TEXT("0n")), 0);
    assert_int_equal(parse(TEXT("7n")), 7);
    assert_int_equal(parse(TEXT("7u")), 7000);
    assert_int_equal(parse(TEXT("7m")), 7000000);
    assert_int_equal(parse(TEXT("00000007S")), 7 * SECOND);
    assert_int_equal(parse(TEXT("7M")), 420 * SECOND);
    assert_int_equal(parse(TEXT("7H")), 25200 * SECOND);
}

static void huge_timeout_is_a_century_and_a_malformed_one_is_refused(void **state) {
    static const char *const bad[] = {
        "", "S", "10", "1s", "-1S", "1.5S", "1 S", "1SS", "99999999999999999999n"};
    assert_int_equal(parse(TEXT("99999999H")), CENTURY);
    assert_int_equal(parse(TEXT("9223372036854775807u")), CENTURY);
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_int_equal(parse(text_of(bad[i])), -1);
}

static void written_timeout_has_8_digits_at_most_and_is_never_longer(void **state) {
    char storage[GRPC_TIMEOUT_SIZE];
    assert_text(grpc_timeout_format(99999999, storage), "99999999n");
    assert_text(grpc_timeout_format(100000999, storage), "100000u");
    assert_text(grpc_timeout_format(INT64_MAX, storage), "2562047H");
    uint64_t random = 1;
    for (int64_t timeout_ns = 1; timeout_ns < CENTURY;
         timeout_ns += 1 + timeout_ns / (50 + unit_random(&random, 50))) {
        struct text text = grpc_timeout_format(timeout_ns, storage);
        assert_in_range(text.length, 2, 9);
        assert_in_range(parse(text), timeout_ns - timeout_ns / 100000, timeout_ns);
    }
}

/* Valid as long as unit_string's result. */
static const char *encode(const char *message) {
    struct status status = status_new(RPC_INTERNAL, "%s", message);
    grpc_add_status(&status.trailers, &status);
    const char *encoded = unit_string(headers_find(&status.trailers, TEXT("grpc-message")));
    status_fini(&status);
    return encoded;
}

static void assert_read_as(const char *code, const char *encoded, enum rpc_code expected,
                           const char *message) {
    struct status status = {0};
    headers_add(&status.trailers, TEXT("grpc-message"), text_of(encoded));
    assert_false(grpc_read_status(&status.trailers, &status));
    headers_add(&status.trailers, TEXT("grpc-status"), text_of(code));
    assert_true(grpc_read_status(&status.trailers, &status));
    assert_int_equal(status.code, expected);
    assert_string_equal(status_message(&status).data, message);
    status_fini(&status);
}

static void message_is_percent_encoded_into_a_legal_field_value(void **state) {
    assert_string_equal(encode("100% é\r\n~\x7f"), "100%25 %C3%A9%0D%0A~%7F");
    assert_string_equal(encode(" padded "), "padded");
    assert_string_equal(encode("a\xff"), "a%EF%BF%BD");
    assert_read_as("13", encode("50% of 障害\t🔥"), RPC_INTERNAL, "50% of 障害\t🔥");
}

static void long_message_is_cut_between_characters(void **state) {
    struct string message = {0};
    for (size_t i = 0; i < 1000; i++)
        string_add(&message, TEXT("障"));
    assert_int_equal(strlen(encode(message.data)), GRPC_STATUS_MESSAGE_SIZE / 9 * 9);
    string_fini(&message);
}

static void bad_escapes_and_unknown_codes_are_tolerated(void **state) {
    assert_read_as("16", "%zz %c3%a9 %4", RPC_UNAUTHENTICATED, "%zz é %4");
    assert_read_as("17", "%", RPC_UNKNOWN, "%");
    assert_read_as("", "%41", RPC_UNKNOWN, "A");
    assert_read_as("0", "ignored", RPC_OK, "");
}

static void grpc_web_is_not_grpc(void **state) {
    assert_true(grpc_is_content_type(TEXT("application/grpc")));
    assert_true(grpc_is_content_type(TEXT("application/grpc+proto")));
    assert_true(grpc_is_content_type(TEXT("application/grpc;charset=utf-8")));
    assert_false(grpc_is_content_type(TEXT("application/grpc-web")));
    assert_false(grpc_is_content_type((struct text){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timeout_is_read_in_every_unit),
        cmocka_unit_test(huge_timeout_is_a_century_and_a_malformed_one_is_refused),
        cmocka_unit_test(written_timeout_has_8_digits_at_most_and_is_never_longer),
        cmocka_unit_test(message_is_percent_encoded_into_a_legal_field_value),
        cmocka_unit_test(long_message_is_cut_between_characters),
        cmocka_unit_test(bad_escapes_and_unknown_codes_are_tolerated),
        cmocka_unit_test(grpc_web_is_not_grpc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
