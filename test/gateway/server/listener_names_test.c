#include "gateway/server/listener_names.h"

#include "test/support/latch.h"
#include "test/support/unit.h"

#include <netdb.h>
#include <sched.h>

static struct latch asked, may_answer;

/* Replaces the C library's function with a lookup that is slow and then fails. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) {
    latch_open(&asked);
    CHECK(latch_wait(&may_answer));
    return EAI_AGAIN;
}

static void a_slow_lookup_does_not_block_its_caller(void **state) {
    struct listener_config listener = {.address.location.host = TEXT("slow.test")};
    struct config config = {.listeners = {&listener, 1}};
    const struct addrinfo *found;
    latch_init(&asked);
    latch_init(&may_answer);
    struct listener_names *names = listener_names_new(&config);
    assert_true(latch_wait(&asked));
    assert_false(listener_names_are_resolved(names));
    assert_string_equal(listener_names_find(names, TEXT("slow.test"), &found),
                        "its name was not resolved in time");
    latch_open(&may_answer);
    while (!listener_names_are_resolved(names))
        sched_yield();
    assert_string_equal(listener_names_find(names, TEXT("slow.test"), &found),
                        gai_strerror(EAI_AGAIN));
    listener_names_release(names);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_slow_lookup_does_not_block_its_caller)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
