/* Tests where and when messages are converted. The test's thread acts as the conversion pool. */
#include "rpc/base/budget.h"
#include "rpc/codecs/json/transcoder.h"
#include "rpc/grpc/stream.h"
#include "test/rpc/protobuf/fixture.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"

#include <stdlib.h>

static struct rig {
    struct loop *loop;
    struct offload offload;
    struct task *away;
    struct request request;
    struct fake backend;
    struct recorder client;
    struct call *call;
    struct string text;
} rig;

static bool keep_task(struct offload *offload, struct task *task) {
    assert_null(rig.away);
    rig.away = task;
    return true;
}

static void convert(void) {
    struct task *task = rig.away;
    assert_non_null(task);
    rig.away = NULL;
    task->run(task);
    loop_turn(rig.loop, false);
}

static void turn_until_received(size_t length) {
    for (size_t turns = 0; rig.client.data.length < length; turns++) {
        assert_in_range(turns, 0, 100000);
        loop_turn(rig.loop, false);
    }
}

static struct call *open_backend(void *unused, struct request *request, struct caller *caller) {
    return fake_open(&rig.backend, rig.loop, caller);
}

static void start(void **state, const char *path) {
    rig = (struct rig){.loop = *state, .offload.submit = keep_task};
    struct headers head = {0};
    headers_add(&head, TEXT(":method"), TEXT("POST"));
    headers_add(&head, TEXT(":path"), text_of(path));
    headers_add(&head, TEXT("grpc-timeout"), TEXT("1S"));
    assert_ok(request_init(&rig.request, head, rig.loop, false, NULL));
    recorder_init(&rig.client);
    struct codec_settings settings = {.method = proto_pool_method(fixture.pool, text_of(path)),
                                      .offload = &rig.offload,
                                      .message_size = 1 << 20,
                                      .open = open_backend};
    rig.call = transcoder_new(&settings, rig.loop, &rig.request, &rig.client.caller);
    call_start(rig.call);
}

static void finish(enum rpc_code code) {
    loop_turn(rig.loop, false);
    assert_completed(&rig.client, code);
    if (rig.away)
        convert();
    recorder_fini(&rig.client);
    request_fini(&rig.request);
    string_fini(&rig.text);
}

/* Valid until the next call. Each * of the format becomes `length` letters. */
static struct slice with_letters(const char *format, size_t length) {
    rig.text.length = 0;
    for (const char *at = format; *at; at++)
        for (size_t i = 0; i < (*at == '*' ? length : 1); i++)
            string_add(&rig.text, (struct text){*at == '*' ? "x" : at, 1});
    return slice_of(string_text(&rig.text));
}

/* Sends pages in one piece: L is a large page, s a small page, and ! an invalid page. */
static size_t reply(const char *kinds) {
    struct string pages = {0};
    for (const char *kind = kinds; *kind; kind++) {
        assert_ok(from_json(
            "shop.Page",
            (const char *)with_letters("{\"shard\":\"*\"}", *kind == 'L' ? OFFLOAD_FROM : 1).data));
        fixture.wire.length -= *kind == '!';
        uint8_t storage[GRPC_PREFIX_SIZE];
        string_add(&pages, slice_text(grpc_prefix(fixture.wire.length, false, storage)));
        string_add(&pages, string_text(&fixture.wire));
    }
    call_deliver_data(rig.backend.call, slice_of(string_text(&pages)));
    size_t length = pages.length;
    string_fini(&pages);
    return length;
}

static void ask_for_replies(void **state, const char *path) {
    start(state, path);
    call_half_close(rig.call);
    assert_null(rig.away);
    grpc_deliver_head(rig.backend.call);
}

static void assert_received(const char *format) {
    assert_true(
        text_equals(string_text(&rig.client.data), slice_text(with_letters(format, OFFLOAD_FROM))));
}

static void a_unary_request_starts_its_call_once_converted(void **state) {
    start(state, "/shop.Catalog/Find");
    call_send(rig.call, with_letters("{\"text\":\"*\"}", OFFLOAD_FROM));
    call_half_close(rig.call);
    assert_int_equal(rig.backend.starts, 0);
    convert();
    assert_int_equal(rig.backend.sent, GRPC_PREFIX_SIZE + 4 + OFFLOAD_FROM);
    assert_int_equal(rig.backend.half_closes, 1);
    call_cancel(rig.call);
    finish(RPC_CANCELLED);
}

static void a_bad_unary_request_reaches_no_backend(void **state) {
    start(state, "/shop.Catalog/Find");
    call_send(rig.call, with_letters("{\"text\":\"*\",}", OFFLOAD_FROM));
    call_half_close(rig.call);
    convert();
    assert_int_equal(rig.backend.starts, 0);
    finish(RPC_INVALID_ARGUMENT);
}

static void later_requests_wait_uncredited_behind_a_large_one(void **state) {
    enum { LARGE = GRPC_PREFIX_SIZE + 4 + OFFLOAD_FROM, EMPTY = GRPC_PREFIX_SIZE };
    start(state, "/shop.Catalog/Load");
    call_send(rig.call, with_letters("{\"name\":\"*\"} {} {\"name\":\"*\"} {", OFFLOAD_FROM));
    call_send(rig.call, slice_of(TEXT("}")));
    call_half_close(rig.call);
    assert_int_equal(rig.client.credited, OFFLOAD_FROM + 11);
    assert_int_equal(rig.backend.sent, 0);
    convert();
    assert_int_equal(rig.backend.sent, LARGE + EMPTY);
    assert_int_equal(rig.backend.half_closes, 0);
    convert();
    assert_int_equal(rig.backend.sent, 2 * (LARGE + EMPTY));
    assert_int_equal(rig.backend.half_closes, 1);
    call_deliver_credit(rig.backend.call, rig.backend.sent);
    assert_int_equal(rig.client.credited, rig.text.length + 1);
    call_cancel(rig.call);
    finish(RPC_CANCELLED);
}

static void later_replies_wait_uncredited_behind_a_large_one(void **state) {
    ask_for_replies(state, "/shop.Catalog/Watch");
    size_t length = reply("L"), large = length;
    length += reply("sLs");
    assert_int_equal(rig.backend.credited, large);
    convert();
    assert_received("{\"shard\":\"*\"}\n{\"shard\":\"x\"}\n");
    convert();
    call_credit(rig.call, rig.client.data.length);
    loop_turn(rig.loop, false);
    assert_received("{\"shard\":\"*\"}\n{\"shard\":\"x\"}\n{\"shard\":\"*\"}\n{\"shard\":\"x\"}\n");
    assert_int_equal(rig.backend.credited, length);
    fake_succeed(&rig.backend);
    finish(RPC_OK);
}

static void the_status_waits_and_keeps_its_endpoint_name(void **state) {
    ask_for_replies(state, "/shop.Catalog/Find");
    reply("L");
    char *name = strdup("shard");
    call_end(rig.backend.call, (struct status){.endpoint = name});
    loop_turn(rig.loop, false);
    memset(name, '?', strlen(name));
    free(name);
    assert_int_equal(rig.client.completions, 0);
    convert();
    assert_received("{\"shard\":\"*\"}\n");
    assert_string_equal(rig.client.endpoint, "shard");
    finish(RPC_OK);
}

static void an_error_behind_a_large_reply_overrides_a_later_success(void **state) {
    const char *cases[][2] = {{"/shop.Catalog/Watch", "L!"}, {"/shop.Catalog/Find", "Ls"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        ask_for_replies(state, cases[i][0]);
        reply(cases[i][1]);
        fake_succeed(&rig.backend);
        loop_turn(rig.loop, false);
        convert();
        finish(RPC_INTERNAL);
    }
}

static void the_deadline_holds_after_the_backend_has_finished(void **state) {
    ask_for_replies(state, "/shop.Catalog/Find");
    reply("L");
    fake_succeed(&rig.backend);
    loop_turn(rig.loop, false);
    loop_advance(rig.loop, SECOND);
    loop_turn(rig.loop, false);
    assert_text(status_message(&rig.client.status), "the deadline passed while converting JSON");
    finish(RPC_DEADLINE_EXCEEDED);
}

/* The call ends either before or after the conversion's completion has run. */
static void a_call_may_end_while_either_message_is_on_the_pool(void **state) {
    size_t used = budget_used();
    for (int round = 0; round < 4; round++) {
        if (round % 2) {
            ask_for_replies(state, "/shop.Catalog/Watch");
            reply("Ls");
        } else {
            start(state, "/shop.Catalog/Load");
            call_send(rig.call, with_letters("{\"name\":\"*\"} {}", OFFLOAD_FROM));
        }
        if (round < 2) {
            rig.away->run(rig.away);
            rig.away = NULL;
        }
        call_cancel(rig.call);
        loop_turn(rig.loop, false);
        assert_int_equal(rig.client.data.length, 0);
        finish(RPC_CANCELLED);
        assert_int_equal(budget_used(), used);
    }
}

static void many_small_messages_are_converted_in_steps(void **state) {
    enum { COUNT = 5000 };
    start(state, "/shop.Catalog/Load");
    for (size_t i = 0; i < COUNT; i++)
        call_send(rig.call, slice_of(TEXT("{}")));
    call_half_close(rig.call);
    assert_in_range(rig.backend.sent / GRPC_PREFIX_SIZE, 1, 100);
    for (size_t turns = 0; turns < COUNT && !rig.backend.half_closes; turns++)
        loop_turn(rig.loop, false);
    assert_int_equal(rig.backend.sent / GRPC_PREFIX_SIZE, COUNT);
    call_cancel(rig.call);
    finish(RPC_CANCELLED);

    static const uint8_t empty_messages[COUNT * GRPC_PREFIX_SIZE];
    ask_for_replies(state, "/shop.Catalog/Watch");
    call_deliver_data(rig.backend.call,
                      (struct slice){empty_messages, sizeof empty_messages, NULL});
    assert_in_range(rig.client.data.length / strlen("{}\n"), 1, 100);
    fake_succeed(&rig.backend);
    turn_until_received(COUNT * strlen("{}\n"));
    finish(RPC_OK);
}

static void replies_are_not_converted_while_a_window_is_unread(void **state) {
    ask_for_replies(state, "/shop.Catalog/Watch");
    reply("LLL");
    convert();
    convert();
    assert_null(rig.away);
    call_credit(rig.call, rig.client.data.length);
    loop_turn(rig.loop, false);
    convert();
    assert_received("{\"shard\":\"*\"}\n{\"shard\":\"*\"}\n{\"shard\":\"*\"}\n");
    call_cancel(rig.call);
    finish(RPC_CANCELLED);
}

static void a_held_reply_is_charged_until_it_is_delivered(void **state) {
    size_t used = budget_used();
    ask_for_replies(state, "/shop.Catalog/Find");
    reply("L");
    convert();
    assert_true(budget_used() > used + OFFLOAD_FROM);
    fake_succeed(&rig.backend);
    finish(RPC_OK);
    assert_int_equal(budget_used(), used);
}

static void a_quiet_stream_sends_its_head_after_a_second(void **state) {
    ask_for_replies(state, "/shop.Catalog/Watch");
    loop_advance(rig.loop, SECOND - 1);
    assert_int_equal(rig.client.heads, 0);
    loop_advance(rig.loop, 1);
    assert_int_equal(rig.client.heads, 1);
    fake_fail(&rig.backend, RPC_ABORTED, "late");
    loop_turn(rig.loop, false);
    assert_int_equal(rig.client.heads, 1);
    assert_received("{\"error\":{\"code\":10,\"message\":\"late\"}}\n");
    finish(RPC_ABORTED);
}

static void use_call_in_on_data(struct caller *caller, struct slice data) {
    string_add(&rig.client.data, slice_text(data));
    call_credit(rig.call, data.length);
    call_send(rig.call, slice_of(TEXT("{}")));
    call_half_close(rig.call);
}

static void a_caller_may_use_the_call_inside_its_last_on_data(void **state) {
    start(state, "/shop.Catalog/Load");
    struct caller_ops ops = *rig.client.caller.ops;
    ops.on_data = use_call_in_on_data;
    rig.client.caller.ops = &ops;
    grpc_deliver_head(rig.backend.call);
    reply("s");
    fake_succeed(&rig.backend);
    loop_turn(rig.loop, false);
    assert_received("{\"shard\":\"x\"}\n");
    finish(RPC_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(a_unary_request_starts_its_call_once_converted),
        loop_test(a_bad_unary_request_reaches_no_backend),
        loop_test(later_requests_wait_uncredited_behind_a_large_one),
        loop_test(later_replies_wait_uncredited_behind_a_large_one),
        loop_test(the_status_waits_and_keeps_its_endpoint_name),
        loop_test(an_error_behind_a_large_reply_overrides_a_later_success),
        loop_test(the_deadline_holds_after_the_backend_has_finished),
        loop_test(a_call_may_end_while_either_message_is_on_the_pool),
        loop_test(many_small_messages_are_converted_in_steps),
        loop_test(replies_are_not_converted_while_a_window_is_unread),
        loop_test(a_held_reply_is_charged_until_it_is_delivered),
        loop_test(a_quiet_stream_sends_its_head_after_a_second),
        loop_test(a_caller_may_use_the_call_inside_its_last_on_data),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
