/* A queued call reaches its backends through three functions of rpc/upstream/subchannel.c. This
 * file defines them itself, so the linker leaves the real ones out and each backend is a fake
 * call. */
#include "engine/slots/latency_history.h"
#include "engine/slots/queued_call.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

enum { ENDPOINTS = 2 };
#define HOLD_LIMIT (60 * SECOND)
#define MESSAGE TEXT("\0\0\0\0\2hi")

/* Each endpoint has a device of its own, whose one slot starts out taken. */
struct fixture {
    struct loop *loop;
    struct channel channel;
    struct subchannel subchannels[ENDPOINTS];
    struct slot_queue *queues[ENDPOINTS];
    struct fake backends[ENDPOINTS];
    int64_t forwarded_deadline_ns;
    struct request request;
    struct recorder recorder;
};

struct call *subchannel_call_new(struct subchannel *subchannel, const struct request *request,
                                 struct caller *caller) {
    struct fixture *f = CONTAINER_OF(subchannel - subchannel->index, struct fixture, subchannels);
    f->forwarded_deadline_ns = request->deadline_ns;
    return fake_open(&f->backends[subchannel->index], f->loop, caller);
}

bool subchannel_call_is_head_sent(const struct call *call) {
    return true;
}

void subchannel_release(struct subchannel *subchannel) {
    subchannel->references--;
}

static struct fixture *fixture_new(enum on_cancel on_cancel, size_t queue_limit) {
    struct fixture *f = calloc(1, sizeof *f);
    CHECK(f);
    f->loop = stepped_loop_new();
    struct endpoint_set *set = endpoint_set_new(&(struct balance_settings){0}, ENDPOINTS);
    struct subchannel_list *list = calloc(1, sizeof *list + ENDPOINTS * sizeof *list->entries);
    CHECK(set && list);
    *list = (struct subchannel_list){.endpoint_set = set, .count = ENDPOINTS};
    f->channel = (struct channel){.upstream = upstream_new("embed", PROTOCOL_GRPC),
                                  .loop = f->loop,
                                  .subchannel_list = list,
                                  .all = {.list = list, .count = ENDPOINTS}};
    for (size_t i = 0; i < ENDPOINTS; i++) {
        f->queues[i] = slot_queue_new(
            &(struct slot_queue_settings){"gpu", 1, queue_limit, on_cancel, HOLD_LIMIT});
        CHECK(f->queues[i] && slot_queue_try_take(f->queues[i]));
        f->subchannels[i] = (struct subchannel){
            .endpoint = device_endpoint_new("embed", NULL, "worker", f->queues[i]), .index = i};
        set->entries[set->count++].endpoint = f->subchannels[i].endpoint;
        list->entries[i].subchannel = &f->subchannels[i];
    }
    assert_true(endpoint_set_index_devices(set));
    f->request = (struct request){.stats = &f->request.own_stats,
                                  .arrival_ns = loop_now(f->loop),
                                  .deadline_ns = loop_after(f->loop, SECOND),
                                  .is_grpc = true};
    recorder_init(&f->recorder);
    return f;
}

/* Returns the slots that the test still holds, and asserts that nothing else holds any. */
static void fixture_finish(struct fixture *f, bool holds_first, bool holds_second) {
    if (holds_first)
        slot_queue_return_slot(f->queues[0]);
    if (holds_second)
        slot_queue_return_slot(f->queues[1]);
    for (size_t i = 0; i < ENDPOINTS; i++) {
        assert_int_equal(slot_queue_load(f->queues[i]).running, 0);
        assert_int_equal(slot_queue_load(f->queues[i]).queued, 0);
        assert_null(f->backends[i].call);
        assert_int_equal(f->subchannels[i].references, 0);
        slot_queue_release(f->queues[i]);
    }
    endpoint_set_release(f->channel.subchannel_list->endpoint_set);
    free(f->channel.subchannel_list);
    upstream_release(f->channel.upstream);
    assert_int_equal(f->channel.watchers.length, 0);
    recorder_fini(&f->recorder);
    loop_free(f->loop);
    free(f);
}

/* Starts a call, for which the balancer chose the first endpoint. */
static struct call *open_call(struct fixture *f, bool is_pinned) {
    struct attempt attempt = {.channel = &f->channel,
                              .subchannel = &f->subchannels[0],
                              .is_pinned = is_pinned,
                              .request = &f->request,
                              .caller = &f->recorder.caller};
    struct call *call =
        slot_admission(PRIORITY_NORMAL)->open(slot_admission(PRIORITY_NORMAL), &attempt);
    CHECK(call);
    call_start(call);
    return call;
}

/* Starts a call as open_call does, and sends its whole request. */
static struct call *open_whole_call(struct fixture *f, bool is_pinned) {
    struct call *call = open_call(f, is_pinned);
    call_send(call, slice_of(MESSAGE));
    call_half_close(call);
    return call;
}

static void expect(struct fixture *f, enum rpc_code code) {
    loop_turn(f->loop, false);
    assert_completed(&f->recorder, code);
}

static void expect_without_a_backend(struct fixture *f, enum rpc_code code) {
    expect(f, code);
    assert_int_equal(f->backends[0].opened_at + f->backends[1].opened_at, 0);
}

static void l13_call_cancelled_in_the_queue_leaves_it_at_once(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
    struct call *call = open_whole_call(f, false);
    assert_int_equal(slot_queue_load(f->queues[0]).queued + slot_queue_load(f->queues[1]).queued,
                     2);
    call_cancel(call);
    assert_int_equal(slot_queue_load(f->queues[0]).queued + slot_queue_load(f->queues[1]).queued,
                     0);
    expect_without_a_backend(f, RPC_CANCELLED);
    fixture_finish(f, true, true);
}

static void l13_call_cancelled_with_its_grant_in_flight_gives_it_back(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_HOLD, 8);
    struct call *call = open_whole_call(f, false);
    slot_queue_return_slot(f->queues[0]);
    call_cancel(call);
    expect_without_a_backend(f, RPC_CANCELLED);
    fixture_finish(f, false, true);
}

static void l13_call_expired_with_its_grant_in_flight_gives_it_back(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
    call_set_deadline(open_whole_call(f, false), f->request.deadline_ns);
    slot_queue_return_slot(f->queues[0]);
    loop_advance(f->loop, SECOND);
    expect_without_a_backend(f, RPC_DEADLINE_EXCEEDED);
    assert_text_contains(status_message(&f->recorder.status), "a slot for upstream embed");
    fixture_finish(f, false, true);
}

static void l13_grant_that_beats_an_overdue_timer_is_given_back(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_HOLD, 8);
    open_whole_call(f, false);
    slot_queue_return_slot(f->queues[0]);
    loop_advance(f->loop, SECOND);
    expect_without_a_backend(f, RPC_DEADLINE_EXCEEDED);
    fixture_finish(f, false, true);
}

static void l13_grant_for_backends_that_went_down_is_given_back(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
    open_whole_call(f, true);
    slot_queue_return_slot(f->queues[0]);
    f->subchannels[0].health.is_down = true;
    expect_without_a_backend(f, RPC_UNAVAILABLE);
    assert_int_equal(f->recorder.status.replay, REPLAY_UNSENT);
    fixture_finish(f, false, true);
}

static void l13_call_cancelled_while_running_frees_its_slot(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
    slot_queue_return_slot(f->queues[0]);
    call_cancel(open_whole_call(f, false));
    expect(f, RPC_CANCELLED);
    assert_int_equal(f->backends[0].code, RPC_CANCELLED);
    fixture_finish(f, false, true);
}

static void l13_held_slot_is_freed_by_the_answer_or_the_hold_limit(void **state) {
    for (int answers = 0; answers < 2; answers++) {
        struct fixture *f = fixture_new(ON_CANCEL_HOLD, 8);
        slot_queue_return_slot(f->queues[0]);
        struct call *call = open_whole_call(f, false);
        assert_int_equal(f->forwarded_deadline_ns, NEVER);
        call_deliver_credit(f->backends[0].call, MESSAGE.length);
        call_cancel(call);
        loop_advance(f->loop, HOLD_LIMIT - 1);
        expect(f, RPC_CANCELLED);
        assert_int_equal(f->backends[0].stops, 0);
        assert_int_equal(slot_queue_load(f->queues[0]).running, 1);
        call_deliver_data(f->backends[0].call, slice_of(TEXT("unheard")));
        assert_int_equal(f->backends[0].credited, strlen("unheard"));
        if (answers)
            fake_succeed(&f->backends[0]);
        else
            loop_advance(f->loop, 1);
        expect(f, RPC_CANCELLED);
        fixture_finish(f, false, true);
    }
}

static void backend_with_half_a_message_is_not_held(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_HOLD, 8);
    slot_queue_return_slot(f->queues[0]);
    struct call *call = open_whole_call(f, false);
    call_deliver_credit(f->backends[0].call, MESSAGE.length - 1);
    call_cancel(call);
    expect(f, RPC_CANCELLED);
    fixture_finish(f, false, true);
}

static void queued_call_is_bound_to_the_endpoint_that_frees_first(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
    open_whole_call(f, false);
    slot_queue_return_slot(f->queues[1]);
    loop_turn(f->loop, false);
    assert_int_equal(f->backends[1].sent, MESSAGE.length);
    assert_int_equal(f->backends[1].half_closes, 1);
    assert_int_equal(f->forwarded_deadline_ns, f->request.deadline_ns);
    fake_succeed(&f->backends[1]);
    expect(f, RPC_OK);
    fixture_finish(f, true, false);
}

static void on_grant_to_another(struct slot_waiter *waiter, struct slot_queue *queue) {
    slot_queue_return_slot(queue);
}

static void call_that_cannot_be_in_time_is_shed_for_one_that_can(void **state) {
    static const struct {
        size_t successes, misses;
        int64_t missed_ns, others_time_ns;
        const char *path;
        bool runs;
    } cases[] = {{16, 4, SECOND, 2 * SECOND, "/slow", false},
                 {15, 4, SECOND, 2 * SECOND, "/slow", true},
                 {16, 3, SECOND, 2 * SECOND, "/slow", true},
                 {16, 4, SECOND - 1, 2 * SECOND, "/slow", true},
                 {16, 4, SECOND, 2 * SECOND - 1, "/slow", true},
                 {16, 4, SECOND, 2 * SECOND, "/other", true}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 8);
        uint64_t method = text_hash(TEXT("/slow"));
        for (size_t j = 0; j < cases[i].successes; j++)
            slot_queue_note_success(f->queues[0], method, j == 3 ? 2 * SECOND : 9 * SECOND);
        for (size_t j = 0; j < cases[i].misses; j++)
            slot_queue_note_miss(f->queues[0], method, cases[i].missed_ns, loop_now(f->loop));
        f->request.path = text_of(cases[i].path);
        open_whole_call(f, true);
        struct slot_waiter another = {PRIORITY_LOW, .on_grant = on_grant_to_another,
                                      .method = method,
                                      .deadline_ns = loop_after(f->loop, cases[i].others_time_ns)};
        assert_true(
            slot_request_join(slot_request_new(f->loop, &another, 1), 0, f->queues[0], false));
        slot_queue_return_slot(f->queues[0]);
        loop_turn(f->loop, false);
        assert_int_equal(f->backends[0].call != NULL, cases[i].runs);
        if (cases[i].runs)
            fake_succeed(&f->backends[0]);
        expect(f, cases[i].runs ? RPC_OK : RPC_DEADLINE_EXCEEDED);
        loop_turn(f->loop, false);
        fixture_finish(f, false, true);
    }
}

static void shedding_stops_to_try_a_call_and_after_a_quick_success(void **state) {
    struct latency_history history = {0};
    for (size_t i = 0; i < 16; i++)
        latency_history_note_success(&history, 1, SECOND);
    for (size_t i = 0; i < 4; i++)
        latency_history_note_miss(&history, 1, SECOND / 2, 0);
    assert_false(latency_history_shed(&history, 1, SECOND / 2, 33 * SECOND));
    for (size_t i = 0; i < 9; i++)
        assert_int_equal(latency_history_shed(&history, 1, SECOND / 2, 0), i < 8);
    latency_history_note_miss(&history, 1, SECOND / 2, 0);
    assert_true(latency_history_shed(&history, 1, SECOND / 2, 0));
    latency_history_note_success(&history, 1, SECOND / 50);
    assert_false(latency_history_shed(&history, 1, SECOND / 2, 0));
}

/* Returns a call that has sent nothing, and has started provisionally on the first device. */
static struct call *start_provisionally(struct fixture *f) {
    slot_queue_return_slot(f->queues[0]);
    struct call *call = open_call(f, true);
    assert_int_equal(slot_queue_load(f->queues[0]).running, 0);
    loop_advance(f->loop, 50 * MILLISECOND);
    assert_non_null(f->backends[0].call);
    return call;
}

static void preempt(struct fixture *f) {
    static struct slot_waiter another = {PRIORITY_LOW, .on_grant = on_grant_to_another};
    assert_true(slot_request_join(slot_request_new(f->loop, &another, 1), 0, f->queues[0], false));
}

static void l13_call_that_is_preempted_as_its_message_comes_sends_it_once(void **state) {
    for (int turns = 0; turns < 2; turns++) {
        struct fixture *f = fixture_new(ON_CANCEL_HOLD, 0);
        struct call *call = start_provisionally(f);
        call_send(call, slice_of(text_clip(MESSAGE, 3)));
        assert_int_equal(f->backends[0].sent, 0);
        preempt(f);
        for (int i = 0; i < 2 * turns; i++)
            loop_turn(f->loop, false);
        assert_int_equal(f->backends[0].call == NULL, turns);
        call_send(call, slice_of(text_after(MESSAGE, 3)));
        loop_turn(f->loop, false);
        assert_int_equal(f->backends[0].sent, MESSAGE.length);
        fake_succeed(&f->backends[0]);
        expect(f, RPC_OK);
        loop_turn(f->loop, false);
        fixture_finish(f, false, true);
    }
}

static void l13_call_cancelled_as_it_is_preempted_frees_its_slot_once(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_HOLD, 8);
    struct call *call = start_provisionally(f);
    preempt(f);
    call_cancel(call);
    expect(f, RPC_CANCELLED);
    loop_turn(f->loop, false);
    fixture_finish(f, false, true);
}

static void call_that_becomes_ready_with_its_provisional_grant_in_flight_runs(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 0);
    struct call *call = open_call(f, true);
    loop_advance(f->loop, 50 * MILLISECOND);
    slot_queue_return_slot(f->queues[0]);
    call_send(call, slice_of(MESSAGE));
    loop_turn(f->loop, false);
    loop_turn(f->loop, false);
    assert_int_equal(f->backends[0].sent, MESSAGE.length);
    fake_succeed(&f->backends[0]);
    expect(f, RPC_OK);
    fixture_finish(f, false, true);
}

static void full_queue_is_named_in_the_refusal(void **state) {
    struct fixture *f = fixture_new(ON_CANCEL_RELEASE, 0);
    open_whole_call(f, false);
    expect_without_a_backend(f, RPC_RESOURCE_EXHAUSTED);
    assert_text(status_message(&f->recorder.status),
                "upstream embed: the queue of device gpu is full (queue_limit: 0)");
    fixture_finish(f, true, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(l13_call_cancelled_in_the_queue_leaves_it_at_once),
        cmocka_unit_test(l13_call_cancelled_with_its_grant_in_flight_gives_it_back),
        cmocka_unit_test(l13_call_expired_with_its_grant_in_flight_gives_it_back),
        cmocka_unit_test(l13_grant_that_beats_an_overdue_timer_is_given_back),
        cmocka_unit_test(l13_grant_for_backends_that_went_down_is_given_back),
        cmocka_unit_test(l13_call_cancelled_while_running_frees_its_slot),
        cmocka_unit_test(l13_held_slot_is_freed_by_the_answer_or_the_hold_limit),
        cmocka_unit_test(backend_with_half_a_message_is_not_held),
        cmocka_unit_test(queued_call_is_bound_to_the_endpoint_that_frees_first),
        cmocka_unit_test(call_that_cannot_be_in_time_is_shed_for_one_that_can),
        cmocka_unit_test(shedding_stops_to_try_a_call_and_after_a_quick_success),
        cmocka_unit_test(l13_call_that_is_preempted_as_its_message_comes_sends_it_once),
        cmocka_unit_test(l13_call_cancelled_as_it_is_preempted_frees_its_slot_once),
        cmocka_unit_test(call_that_becomes_ready_with_its_provisional_grant_in_flight_runs),
        cmocka_unit_test(full_queue_is_named_in_the_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
