#include "rpc/base/budget.h"
#include "rpc/call/request.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

/* `fields` is "name=value" pairs, separated by spaces. */
static struct status open_request(struct request *request, struct loop *loop, const char *fields) {
    struct headers head = {0};
    for (struct text rest = text_of(fields); rest.data;) {
        struct text value = text_split(&rest, ' '), name = text_split(&value, '=');
        headers_add(&head, name, value);
    }
    return request_init(request, head, loop, false, NULL);
}

static void assert_outcome(struct loop *loop, const char *fields, enum rpc_code code,
                           const char *part) {
    struct request request;
    struct status status = open_request(&request, loop, fields);
    if (status.code != code)
        fail_msg("%s: %s", fields, rpc_code_name(status.code));
    assert_text_contains(status_message(&status), part);
    status_fini(&status);
    request_fini(&request);
    assert_int_equal(budget_used(), 0);
}

static void head_is_indexed_and_its_directives_are_consumed(void **state) {
    struct request request;
    struct status status =
        open_request(&request, *state,
                     ":method=POST :path=/a.B/C?x :authority=api host=API.:80 "
                     "content-type=application/grpc grpc-timeout=2S fangate-hops=7 "
                     "expect=100-Continue");
    assert_int_equal(status.code, RPC_OK);
    assert_true(request.is_grpc && request.expects_continue);
    assert_int_equal(request.deadline_ns, loop_after(*state, 2 * SECOND));
    assert_text(headers_find(&request.headers, TEXT("grpc-timeout")), "(absent)");
    assert_text(headers_find(&request.headers, TEXT("expect")), "(absent)");
    assert_text(headers_find(&request.headers, TEXT("fangate-hops")), "8");
    for (size_t i = 0; i < 200; i++) /* Enough to move the block. */
        assert_true(request_set_header(&request, TEXT("x-padding"), TEXT("0123456789")));
    assert_text(request.method, "POST");
    assert_text(request.path, "/a.B/C");
    assert_text(request.host, "api");
    request_fini(&request);
    assert_int_equal(budget_used(), 0);
}

static void time_limit_only_ever_shortens_the_deadline(void **state) {
    struct request request;
    assert_int_equal(open_request(&request, *state, ":path=/").code, RPC_OK);
    request_limit_time(&request, INT64_MAX);
    assert_int_equal(request.deadline_ns, NEVER);
    loop_advance(*state, MILLISECOND);
    request_limit_time(&request, SECOND);
    request_limit_time(&request, 2 * SECOND);
    assert_int_equal(request.deadline_ns - request.arrival_ns, SECOND);
    request_fini(&request);
}

static void paths_that_a_backend_might_read_as_others_are_refused(void **state) {
    static const char *const bad[] = {":path=/a/../b",     ":path=/a/.",         ":path=/%2e%2E/",
                                      ":path=/.%2e",       ":path=/..;x/b",      ":path=/a%2F..",
                                      ":path=/a%%5c..%5c", ":path=/%252e%252e/", ":path=/.%00./a",
                                      ":path=/..%3Bx/b",   ":path=/%%32%65",     ":path=/..?q"};
    static const char *const good[] = {":path=/",      ":path=*",          ":path=/...",
                                       ":path=/.a/b.", ":path=/a%2",       ":path=/a%",
                                       ":path=/a%2Fb", ":path=/a?b/../%2f"};
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_outcome(*state, bad[i], RPC_INVALID_ARGUMENT, "has a dot segment");
    assert_outcome(*state, ":path=/a\\b", RPC_INVALID_ARGUMENT, "has a backslash");
    for (size_t i = 0; i < LENGTH(good); i++)
        assert_outcome(*state, good[i], RPC_OK, "");
}

static void refusal_names_its_cause(void **state) {
    assert_outcome(*state, ":method=CONNECT", RPC_UNIMPLEMENTED, "CONNECT");
    assert_outcome(*state, ":path=/ grpc-timeout=5s", RPC_INVALID_ARGUMENT, "grpc-timeout \"5s\"");
    assert_outcome(*state, ":path=/ fangate-hops=-1", RPC_INVALID_ARGUMENT, "fangate-hops \"-1\"");
    assert_outcome(*state, ":path=/ fangate-hops=8", RPC_RESOURCE_EXHAUSTED, "form a loop");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(head_is_indexed_and_its_directives_are_consumed),
        loop_test(time_limit_only_ever_shortens_the_deadline),
        loop_test(paths_that_a_backend_might_read_as_others_are_refused),
        loop_test(refusal_names_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
