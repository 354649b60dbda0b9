#include "rpc/net/name_files.h"
#include "test/support/unit.h"

static void assert_hosts(const char *file, const char *name, int family, const char *expected) {
    struct address_list list = {0};
    struct string found = {0};
    assert_true(hosts_file_find(text_of(file), text_of(name), family, &list));
    for (size_t i = 0; i < list.count; i++)
        string_printf(&found, "%s ", address_format(&list.at[i], (char[ADDRESS_TEXT_SIZE]){0}));
    assert_text(string_text(&found), expected);
    string_fini(&found);
    address_list_fini(&list);
}

static void name_has_the_addresses_of_its_own_lines_alone(void **state) {
    static const char file[] = "10.0.0.1 one shards\n10.0.0.2 two shards\n"
                               "10.0.0.1 three\n10.0.0.3 three\n::1 one\n10.0.0.1 one";
    assert_hosts(file, "one", AF_INET, "10.0.0.1:0 ");
    assert_hosts(file, "two", AF_INET, "10.0.0.2:0 ");
    assert_hosts(file, "shards", AF_INET, "10.0.0.1:0 10.0.0.2:0 ");
    assert_hosts(file, "one", AF_INET6, "[::1]:0 ");
    assert_hosts(file, "two", AF_INET6, "");
    assert_hosts(file, "shard", AF_INET, "");
}

static void hosts_file_is_read_as_people_write_it(void **state) {
    static const char file[] = UTF8_BOM "10.0.0.1\tA.test\r\n\r\n  10.0.0.2 b a.test.#c\r\n"
                                        "#10.0.0.3 a.test\n10.0.0.4 d # a.test\n10.0.0 a.test\n";
    assert_hosts(file, "a.test", AF_INET, "10.0.0.1:0 10.0.0.2:0 ");
    assert_hosts(file, "a.TEST.", AF_INET, "10.0.0.1:0 10.0.0.2:0 ");
}

static void localhost_is_a_last_label(void **state) {
    assert_true(name_is_localhost(TEXT("localhost")));
    assert_true(name_is_localhost(TEXT("a.LocalHost.")));
    assert_false(name_is_localhost(TEXT("localhost.test")));
    assert_false(name_is_localhost(TEXT("alocalhost")));
}

static void assert_search(struct search_settings settings, const char *name, const char *expected) {
    struct search_list list;
    struct string names = {0};
    char absolute[ABSOLUTE_NAME_SIZE];
    assert_true(search_list_init(&list, &settings));
    for (size_t i = 0; search_list_name(&list, text_of(name), i, absolute); i++)
        string_printf(&names, "%s ", absolute);
    assert_text(string_text(&names), expected);
    string_fini(&names);
    search_list_fini(&list);
}

static void dots_decide_the_order_of_a_search(void **state) {
    struct search_settings settings = {.resolv_conf = TEXT("search x y. .\noptions edns0 ndots:2")};
    assert_search(settings, "a.b", "a.b.x. a.b.y. a.b. ");
    assert_search(settings, "a.b.c", "a.b.c. a.b.c.x. a.b.c.y. ");
    assert_search(settings, "a.", "a. ");
    settings.res_options = TEXT("ndots:0");
    assert_search(settings, "a", "a. a.x. a.y. ");
}

static void last_setting_gives_the_domains(void **state) {
    struct search_settings settings = {0};
    assert_search(settings, "a", "a. ");
    settings.hostname = TEXT("machine.h.test");
    assert_search(settings, "a", "a.h.test. a. ");
    settings.resolv_conf = TEXT("search x y\ndomain z\n");
    assert_search(settings, "a", "a.z. a. ");
    settings.resolv_conf = TEXT("domain z\r\nsearch\tx y ; w\r\n#search v\r\nsearch\r\n");
    assert_search(settings, "a", "a.x. a.y. a. ");
    settings.localdomain = TEXT("l m");
    assert_search(settings, "a", "a.l. a.m. a. ");
    settings.localdomain = TEXT("");
    assert_search(settings, "a", "a. ");
}

static void domain_that_makes_a_name_too_long_is_skipped(void **state) {
    char name[LONGEST_DNS_NAME - 1] = {0};
    memset(name, 'a', sizeof name - 1);
    struct string expected = {0};
    string_printf(&expected, "%s.y. %s. ", name, name);
    assert_search((struct search_settings){.localdomain = TEXT("xx y")}, name, expected.data);
    string_fini(&expected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(name_has_the_addresses_of_its_own_lines_alone),
        cmocka_unit_test(hosts_file_is_read_as_people_write_it),
        cmocka_unit_test(localhost_is_a_last_label),
        cmocka_unit_test(dots_decide_the_order_of_a_search),
        cmocka_unit_test(last_setting_gives_the_domains),
        cmocka_unit_test(domain_that_makes_a_name_too_long_is_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
