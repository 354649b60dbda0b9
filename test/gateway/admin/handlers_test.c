/* The admin handlers, with fake callbacks in place of a running gateway. */
#include "gateway/admin/handlers.h"

#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

struct fake_server {
    bool is_ready, is_out_of_memory;
    size_t reports;
};

static bool is_ready(void *argument) {
    const struct fake_server *server = argument;
    return server->is_ready;
}

static bool collect_report(void *argument, struct status_report *report) {
    struct fake_server *server = argument;
    server->reports++;
    report->connections = 7;
    CHECK(arena_allocate(&report->arena, 1, 1)); /* Leaks unless the handler frees the arena. */
    return !server->is_out_of_memory;
}

static void assert_get(struct loop *loop, struct fake_server *server, const char *path,
                       enum rpc_code code, const char *body_part) {
    struct admin_callbacks callbacks = {is_ready, collect_report, server, NULL};
    struct request request = {.method = TEXT("GET"), .path = text_of(path)};
    struct recorder recorder;
    recorder_init(&recorder);
    call_start(admin_handler_open(&callbacks, loop, &request, &recorder.caller));
    loop_turn(loop, false);
    assert_completed(&recorder, code);
    if (body_part)
        assert_text_contains(string_text(&recorder.data), body_part);
    else
        assert_int_equal(recorder.data.length, 0);
    recorder_fini(&recorder);
}

static void probes_follow_is_ready_and_collect_no_report(void **state) {
    struct fake_server server = {.is_ready = true};
    assert_get(*state, &server, "/readyz", RPC_OK, "ready\n");
    server.is_ready = false;
    assert_get(*state, &server, "/readyz", RPC_OK, "draining\n");
    assert_get(*state, &server, "/healthz", RPC_OK, "ok\n");
    assert_int_equal(server.reports, 0);
}

static void status_and_metrics_each_collect_one_report(void **state) {
    struct fake_server server = {0};
    assert_get(*state, &server, "/status", RPC_OK, "\"connections\":7,");
    assert_get(*state, &server, "/metrics", RPC_OK, "\nfangate_connections 7\n");
    assert_int_equal(server.reports, 2);
}

static void a_failed_collection_fails_the_call_without_a_body(void **state) {
    struct fake_server server = {.is_out_of_memory = true};
    assert_get(*state, &server, "/status", RPC_RESOURCE_EXHAUSTED, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(probes_follow_is_ready_and_collect_no_report),
        loop_test(status_and_metrics_each_collect_one_report),
        loop_test(a_failed_collection_fails_the_call_without_a_body),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
