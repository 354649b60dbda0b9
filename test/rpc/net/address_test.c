#include "rpc/base/string.h"
#include "rpc/net/address.h"
#include "test/support/unit.h"

static void literals_are_read_and_written_back(void **state) {
    static const char *const cases[][2] = {{"127.0.0.1:0", "127.0.0.1:0"},
                                           {"[0:0::1]:65535", "[::1]:65535"},
                                           {"unix:a,b.sock", "unix:a,b.sock"},
                                           {"unix:///run/x.sock", "unix:/run/x.sock"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct location location;
        char text[ADDRESS_TEXT_SIZE];
        assert_null(location_parse(cases[i][0], &location));
        assert_text(location.host, "(absent)");
        assert_string_equal(address_format(&location.address, text), cases[i][1]);
    }
}

static void name_is_left_for_the_resolver(void **state) {
    struct location location;
    assert_null(location_parse("shard-0.example:9001", &location));
    assert_text(location.host, "shard-0.example");
    assert_int_equal(location.port, 9001);
}

static void each_error_suggests_its_own_fix(void **state) {
    static const char *const cases[][2] = {{"", "both a host and a port"},
                                           {"[::1]", "both a host and a port"},
                                           {":80", "no host"},
                                           {"a:", "port must be"},
                                           {"a:65536", "port must be"},
                                           {"::1:80", "in brackets"},
                                           {"[]:80", "in brackets"},
                                           {"1.2.3.256:80", "four numbers"},
                                           {"a b:80", "only letters"},
                                           {"http://a:80", "scheme"},
                                           {"a:1,b:2", "as a list"},
                                           {"unix:", "no path"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *fix = location_parse(cases[i][0], &(struct location){0});
        assert_text_contains(text_of(fix ? fix : "accepted"), cases[i][1]);
    }
}

static bool accepts_run(const char *before, size_t length, const char *after) {
    struct string text = {0};
    string_add(&text, text_of(before));
    memset(string_extend(&text, length), 'a', length);
    string_add(&text, text_of(after));
    bool is_accepted = !location_parse(text.data, &(struct location){0});
    string_fini(&text);
    return is_accepted;
}

static void length_limits_are_exact(void **state) {
    assert_true(accepts_run("unix:", 107, ""));
    assert_false(accepts_run("unix:", 108, ""));
    assert_true(accepts_run("", 253, ":80"));
    assert_false(accepts_run("", 254, ":80"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(literals_are_read_and_written_back),
        cmocka_unit_test(name_is_left_for_the_resolver),
        cmocka_unit_test(each_error_suggests_its_own_fix),
        cmocka_unit_test(length_limits_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
