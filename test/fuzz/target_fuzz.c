/* A request's target: the input is read both as a host and as a path. */
#include "rpc/call/authority.h"
#include "rpc/call/path.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

/* A host that is accepted equals its canonical spelling, in which nothing is left to interpret. */
static void check_host(struct text input) {
    struct authority authority, again;
    char storage[INET6_ADDRSTRLEN];
    if (authority_parse(input, &authority))
        return;
    struct text host = authority_host(&authority, storage);
    CHECK(host.length && text_is_made_of(host, "-_.:%") && host.data[host.length - 1] != '.');
    struct string canonical = {0};
    string_printf(&canonical, memchr(host.data, ':', host.length) ? "[%.*s]" : "%.*s",
                  TEXT_ARGS(host));
    if (authority.port != AUTHORITY_NO_PORT)
        string_printf(&canonical, ":%d", authority.port);
    CHECK(!authority_parse(string_text(&canonical), &again));
    CHECK(authority_is_loopback(&authority) == authority_is_loopback(&again));
    CHECK(authority_texts_agree(input, string_text(&canonical), TEXT("http")));
    string_fini(&canonical);
}

/* A normalized path is one that no step of the normalization would change. */
static void check_path(struct text input, enum path_order order) {
    struct normal_path once, twice;
    CHECK(normal_path_init(&once, input, order));
    CHECK(once.text.length <= input.length && !path_has_encoded_slash(once.text));
    CHECK(normal_path_init(&twice, once.text, order));
    CHECK_SAME(once.text, twice.text);
    normal_path_fini(&once);
    normal_path_fini(&twice);
}

void fuzz_one(struct text input) {
    check_host(input);
    check_path(input, PATH_DECODE_FIRST);
    check_path(input, PATH_DROP_PARAMETERS_FIRST);
}
