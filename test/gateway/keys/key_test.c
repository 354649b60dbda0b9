#include "gateway/keys/first_message.h"
#include "gateway/keys/key.h"
#include "test/support/unit.h"

static const struct key_config by_address = {.kind = KEY_CLIENT_ADDRESS};

static struct key key_from(const char *address) {
    struct request request = {0};
    headers_add(&request.headers, TEXT("x-forwarded-for"), text_of(address));
    struct key key = key_of(&by_address, &request, NULL);
    headers_fini(&request.headers);
    return key;
}

static void an_ipv6_client_is_known_by_its_network(void **state) {
    assert_int_equal(key_from("2001:db8:0:1::1").hash, key_from("2001:db8:0:1:ffff::2").hash);
    assert_int_not_equal(key_from("2001:db8:0:1::1").hash, key_from("2001:db8:0:2::1").hash);
    assert_int_not_equal(key_from("10.0.0.1").hash, key_from("10.0.0.2").hash);
}

static void a_header_cannot_put_a_caller_in_another_clients_group(void **state) {
    const struct key_config by_header = {.kind = KEY_HEADER, .header = "x-tenant"};
    struct request request = {0};
    headers_add(&request.headers, TEXT("x-tenant"), TEXT("10.0.0.1"));
    struct key claimed = key_of(&by_header, &request, NULL), real = key_from("10.0.0.1");
    headers_fini(&request.headers);
    assert_int_equal(claimed.hash, real.hash);
    assert_int_not_equal(key_group(&by_header, claimed), key_group(&by_address, real));
}

static void a_codec_without_a_layout_leaves_every_field_in_doubt(void **state) {
    struct first_message message;
    struct field_set fields = {0};
    first_message_init(&message, &(struct request){0}, &(struct first_message_settings){0});
    assert_true(message.is_complete && field_set_add(&fields, "model"));
    assert_int_equal(first_message_read(&message, &fields, NULL).code, RPC_OK);
    assert_false(field_set_equals(&fields, "model", TEXT("")));
    assert_true(field_set_is_uncertain(&fields, "model", TEXT("secret")));
    field_set_fini(&fields);
    first_message_fini(&message);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_ipv6_client_is_known_by_its_network),
        cmocka_unit_test(a_header_cannot_put_a_caller_in_another_clients_group),
        cmocka_unit_test(a_codec_without_a_layout_leaves_every_field_in_doubt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
