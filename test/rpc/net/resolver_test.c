/* Resolving from the hosts file. test/e2e/upstream/dns_test.py covers DNS. */
#include "rpc/base/file.h"
#include "rpc/net/resolver.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <errno.h>
#include <unistd.h>

static struct fixture {
    struct loop *loop;
    struct resolver *resolver;
    int dns_socket; /* A server that never answers. */
    const char *hosts;
    int hosts_error;
    size_t changes;
} f;

/* Replaces the real file_read. */
int file_read(const char *path, size_t limit, struct string *out) {
    if (strcmp(path, "/etc/hosts") != 0 || !f.hosts)
        return ENOENT;
    if (!f.hosts_error)
        string_add(out, text_of(f.hosts));
    return f.hosts_error;
}

static void on_change(void *argument) {
    f.changes++;
}

static int set_up(void **state) {
    f = (struct fixture){.loop = stepped_loop_new(), .dns_socket = socket(AF_INET, SOCK_DGRAM, 0)};
    struct location server;
    char text[ADDRESS_TEXT_SIZE];
    assert_null(location_parse("127.0.0.1:0", &server));
    assert_int_equal(bind(f.dns_socket, &server.address.any, server.address.length), 0);
    assert_int_equal(getsockname(f.dns_socket, &server.address.any, &server.address.length), 0);
    f.resolver = resolver_new(f.loop, address_format(&server.address, text), on_change, NULL);
    return f.resolver == NULL;
}

static int tear_down(void **state) {
    resolver_free(f.resolver);
    loop_free(f.loop);
    return close(f.dns_socket);
}

static bool dns_was_asked(void) {
    return recv(f.dns_socket, (char[1]){0}, 1, MSG_DONTWAIT) > 0;
}

/* Runs the next lookup of `name`, and checks its addresses. */
static void assert_resolves(const char *name, enum family family, const char *expected) {
    struct host *host = resolver_host(f.resolver, text_of(name), family);
    loop_advance(f.loop, 2 * SECOND);
    loop_turn(f.loop, false);
    struct string found = {0};
    for (size_t i = 0; i < host_read(host, 0).count; i++) {
        struct address address = host_read(host, i).address;
        string_printf(&found, "%s ", address_format(&address, (char[ADDRESS_TEXT_SIZE]){0}));
    }
    host_release(host);
    assert_text(string_text(&found), expected);
    string_fini(&found);
}

static void shards_that_share_an_alias_stay_apart(void **state) {
    f.hosts = "10.0.0.1 one shards\n10.0.0.2 two shards\n";
    assert_resolves("one", FAMILY_ANY, "10.0.0.1:0 ");
    assert_resolves("two", FAMILY_ANY, "10.0.0.2:0 ");
    assert_resolves("shards", FAMILY_ANY, "10.0.0.1:0 10.0.0.2:0 ");
    assert_false(dns_was_asked());
}

static void families_alternate(void **state) {
    f.hosts = "::1 a b\n::2 a\n::3 a\n10.0.0.1 a b\n10.0.0.2 a b\n10.0.0.3 b\n";
    assert_resolves("a", FAMILY_ANY, "10.0.0.1:0 [::1]:0 10.0.0.2:0 [::2]:0 [::3]:0 ");
    assert_resolves("b", FAMILY_ANY, "10.0.0.1:0 [::1]:0 10.0.0.2:0 10.0.0.3:0 ");
    assert_resolves("b", FAMILY_IPV6, "[::1]:0 ");
}

static void localhost_needs_no_file_and_no_server(void **state) {
    assert_resolves("localhost", FAMILY_ANY, "127.0.0.1:0 [::1]:0 ");
    assert_resolves("a.localhost.", FAMILY_IPV4, "127.0.0.1:0 ");
    assert_false(dns_was_asked());
}

static void name_follows_the_file_and_outlives_a_failure_to_read_it(void **state) {
    f.hosts = "10.0.0.1 a.test";
    assert_resolves("a.test", FAMILY_ANY, "10.0.0.1:0 ");
    f.hosts = "10.0.0.2 a.test";
    f.hosts_error = EMFILE;
    assert_resolves("a.test", FAMILY_ANY, "10.0.0.1:0 ");
    assert_false(dns_was_asked());
    f.hosts_error = 0;
    assert_resolves("a.test", FAMILY_ANY, "10.0.0.2:0 ");
    assert_resolves("a.test", FAMILY_ANY, "10.0.0.2:0 ");
    assert_int_equal(f.changes, 2);
    f.hosts = ""; /* The resolver is then freed with queries in flight. */
    assert_resolves("a.test", FAMILY_ANY, "10.0.0.2:0 ");
    assert_true(dns_was_asked());
}

#define resolver_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        resolver_test(shards_that_share_an_alias_stay_apart),
        resolver_test(families_alternate),
        resolver_test(localhost_needs_no_file_and_no_server),
        resolver_test(name_follows_the_file_and_outlives_a_failure_to_read_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
