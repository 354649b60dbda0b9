#include "rpc/call/usage.h"

#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#define MESSAGE "\0\0\0\0\3abc"

static void ignore_eviction(struct call_usage *usage, struct status status) {
    status_fini(&status);
}

static void open_call(struct call_usage *call, struct client_usage *client, bool is_grpc) {
    assert_true(usage_init(call, client, ignore_eviction));
    usage_note_request_head(call, &(struct request){.is_grpc = is_grpc});
}

static void send_text(struct call_usage *call, struct text text) {
    usage_note_request_data(call, slice_of(text));
    usage_note_request_credit(call, text.length);
}

static void send_zeros(struct call_usage *call, size_t length) {
    static const uint8_t zeros[512 << 10];
    usage_note_request_data(call, (struct slice){.data = zeros, .length = length});
}

static void finish(struct client_usage *client) {
    while (client->calls.first)
        usage_fini(CONTAINER_OF(client->calls.first, struct call_usage, link));
    client_usage_fini(client);
}

static bool is_stalled_after(struct call_usage *call, int64_t delay_ms) {
    loop_advance(call->client->loop, delay_ms * MILLISECOND);
    return usage_is_stalled(call);
}

static void a_stream_is_stalled_before_or_within_a_message_but_not_between_them(void **state) {
    struct client_usage client;
    struct call_usage call;
    assert_true(client_usage_init(&client, *state));
    open_call(&call, &client, true);
    assert_false(is_stalled_after(&call, 999));
    assert_true(is_stalled_after(&call, 1));
    send_text(&call, TEXT(MESSAGE));
    assert_false(is_stalled_after(&call, 3600000));
    send_text(&call, TEXT(MESSAGE "\0\0"));
    assert_false(is_stalled_after(&call, 999));
    assert_true(is_stalled_after(&call, 1));
    finish(&client);
}

static void a_trickle_is_no_progress_and_a_slow_link_is(void **state) {
    struct client_usage client;
    struct call_usage trickle, slow;
    assert_true(client_usage_init(&client, *state));
    open_call(&trickle, &client, false);
    open_call(&slow, &client, false);
    for (int i = 0; i < 20; i++) {
        assert_false(is_stalled_after(&slow, 500));
        send_zeros(&trickle, 5);
        send_zeros(&slow, 4000);
    }
    assert_true(usage_is_stalled(&trickle));
    finish(&client);
}

static void a_client_that_the_gateway_holds_back_is_not_stalled(void **state) {
    struct client_usage client;
    struct call_usage call;
    assert_true(client_usage_init(&client, *state));
    open_call(&call, &client, false);
    send_zeros(&call, 512 << 10);
    assert_false(is_stalled_after(&call, 60000));
    usage_note_request_credit(&call, 512 << 10);
    assert_false(is_stalled_after(&call, 999));
    assert_true(is_stalled_after(&call, 1));
    finish(&client);
}

static void only_an_unread_reply_stalls_a_whole_request(void **state) {
    struct client_usage client;
    struct call_usage call;
    assert_true(client_usage_init(&client, *state));
    open_call(&call, &client, true);
    usage_note_request_end(&call);
    assert_false(is_stalled_after(&call, 60000));
    usage_note_reply_data(&call, 100);
    assert_false(is_stalled_after(&call, 1999));
    assert_true(is_stalled_after(&call, 1));
    usage_note_reply_sent(&call, 100);
    assert_false(usage_is_stalled(&call));
    finish(&client);
}

static void bursts_earn_time_and_a_reader_that_has_resumed_earns_more(void **state) {
    struct client_usage client;
    struct call_usage upload, download;
    assert_true(client_usage_init(&client, *state));
    open_call(&upload, &client, false);
    for (int i = 0; i < 5; i++) { /* As curl --limit-rate 32k sends. */
        send_zeros(&upload, 64 << 10);
        usage_note_request_credit(&upload, 64 << 10);
        assert_false(is_stalled_after(&upload, 2000));
    }
    assert_true(is_stalled_after(&upload, 2000));

    open_call(&download, &client, false);
    usage_note_request_end(&download);
    usage_note_reply_data(&download, 64 << 20);
    usage_note_reply_sent(&download, 4 << 20);
    assert_false(is_stalled_after(&download, 7999));
    assert_true(is_stalled_after(&download, 1));
    usage_note_reply_sent(&download, 4 << 20);
    assert_false(is_stalled_after(&download, 31999));
    assert_true(is_stalled_after(&download, 1));
    finish(&client);
}

static void a_large_first_message_must_come_faster_than_the_minimum_rate(void **state) {
    struct client_usage client;
    struct call_usage call;
    assert_true(client_usage_init(&client, *state));
    open_call(&call, &client, true);
    send_text(&call, TEXT("\0\4\0\0\0")); /* 64 MiB. */
    for (int i = 0; i < 4; i++) {
        send_zeros(&call, 5000);
        loop_advance(*state, 500 * MILLISECOND);
    }
    assert_true(usage_is_stalled(&call));
    finish(&client);
}

static void an_http_body_is_owed_until_the_reply_has_data(void **state) {
    struct client_usage client;
    struct call_usage call;
    assert_true(client_usage_init(&client, *state));
    open_call(&call, &client, false);
    usage_note_reply_start(&call, false);
    assert_true(is_stalled_after(&call, 1000));
    usage_note_reply_start(&call, true);
    assert_false(usage_is_stalled(&call));
    finish(&client);
}

static void a_small_stalled_call_outweighs_a_large_one_that_is_moving(void **state) {
    struct client_usage client;
    struct call_usage small, large;
    assert_true(client_usage_init(&client, *state));
    open_call(&small, &client, true);
    usage_expect_end(&small);
    send_text(&small, TEXT(MESSAGE));
    assert_true(is_stalled_after(&small, 1000));
    open_call(&large, &client, true);
    usage_add_overhead(&large, 8 << 20);
    assert_true(usage_memory_weight(&small) > usage_memory_weight(&large));
    finish(&client);
}

static void the_victim_belongs_to_the_client_whose_stalled_calls_hold_the_most(void **state) {
    struct client_usage clients[3];
    struct call_usage calls[4];
    const size_t owners[] = {0, 1, 2, 1}, amounts[] = {5, 3, 100, 3};
    for (size_t i = 0; i < LENGTH(clients); i++)
        assert_true(client_usage_init(&clients[i], *state));
    for (size_t i = 0; i < LENGTH(calls); i++)
        open_call(&calls[i], &clients[owners[i]], true);
    usage_note_request_end(&calls[2]);
    for (int round = 0; round < 2; round++) {
        struct victim_search search = {0};
        for (size_t i = 0; i < LENGTH(calls); i++)
            victim_search_add(&search, &calls[i], amounts[i]);
        assert_ptr_equal(search.victim ? search.victim->client : NULL, round ? &clients[1] : NULL);
        loop_advance(*state, SECOND);
    }
    for (size_t i = 0; i < LENGTH(clients); i++)
        finish(&clients[i]);
    assert_int_equal(budget_used(), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(a_stream_is_stalled_before_or_within_a_message_but_not_between_them),
        loop_test(a_trickle_is_no_progress_and_a_slow_link_is),
        loop_test(a_client_that_the_gateway_holds_back_is_not_stalled),
        loop_test(only_an_unread_reply_stalls_a_whole_request),
        loop_test(bursts_earn_time_and_a_reader_that_has_resumed_earns_more),
        loop_test(a_large_first_message_must_come_faster_than_the_minimum_rate),
        loop_test(an_http_body_is_owed_until_the_reply_has_data),
        loop_test(a_small_stalled_call_outweighs_a_large_one_that_is_moving),
        loop_test(the_victim_belongs_to_the_client_whose_stalled_calls_hold_the_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
