/* A retrying call over fake attempts. The call reaches its upstream through two functions. This
 * file defines both, so the linker leaves the real ones out. Include it once in a test program. */
#pragma once

#include "rpc/forward/retry.h"
#include "rpc/upstream/balancer.h"
#include "test/support/fake_call.h"
#include "test/support/recorder.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdlib.h>

#define BACKOFF (100 * MILLISECOND)

struct fixture {
    struct loop *loop;
    struct channel channel;
    struct subchannel subchannel;
    bool has_no_other_endpoint, has_no_slot;
    struct retry_policy policy;
    struct request request;
    struct recorder recorder;
    struct call *call;
    struct fake attempts[20];
    uint64_t announced[20]; /* Each attempt's grpc-previous-rpc-attempts. */
    size_t count;
};

struct call *forward_new(const struct target *target, const struct request *request,
                         struct caller *caller) {
    struct fixture *f = CONTAINER_OF(target->channel, struct fixture, channel);
    CHECK(f->count < LENGTH(f->attempts));
    if (!f->has_no_slot)
        tried_endpoints_add(target->tried, &f->subchannel);
    text_to_number(headers_find(&request->headers, TEXT("grpc-previous-rpc-attempts")), 100,
                   &f->announced[f->count]);
    return fake_open(&f->attempts[f->count++], f->loop, caller);
}

struct subchannel *balancer_pick_other(struct channel *channel, struct subchannel_group *shard,
                                       const struct request *request,
                                       const struct tried_endpoints *tried) {
    struct fixture *f = CONTAINER_OF(channel, struct fixture, channel);
    return f->has_no_other_endpoint ? NULL : &f->subchannel;
}

static inline int set_up(void **state) {
    struct fixture *f = *state = calloc(1, sizeof *f);
    CHECK(f);
    f->loop = f->channel.loop = stepped_loop_new();
    f->policy = (struct retry_policy){
        .attempts = 3, .codes = 1U << RPC_UNAVAILABLE, .backoff_ns = BACKOFF, .budget.floor = 100};
    f->request.deadline_ns = NEVER;
    f->request.stats = &f->request.own_stats;
    recorder_init(&f->recorder);
    return 0;
}

static inline int tear_down(void **state) {
    struct fixture *f = *state;
    assert_int_equal(f->recorder.completions, 1);
    for (size_t i = 0; i < f->count; i++)
        assert_in_range(f->attempts[i].freed_at, 1, f->recorder.completed_at);
    recorder_fini(&f->recorder);
    loop_free(f->loop);
    free(f);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static inline void send_bytes(struct fixture *f, size_t length) {
    static const uint8_t zeros[2 * RETRY_BODY_SIZE];
    call_send(f->call, (struct slice){.data = zeros, .length = length});
}

static inline void start(struct fixture *f, size_t length) {
    struct target target = {.channel = &f->channel, .policy = &f->policy};
    f->call = target_call_new(&target, &f->request, &f->recorder.caller);
    CHECK(f->call);
    call_start(f->call);
    send_bytes(f, length);
}

static inline void pass(struct fixture *f, int64_t time_ns) {
    loop_turn(f->loop, false);
    loop_advance(f->loop, time_ns);
    loop_turn(f->loop, false);
}

static inline void give_head(struct fixture *f, size_t index, unsigned http_status) {
    struct headers head = {0};
    headers_add_number(&head, TEXT(":status"), http_status);
    call_deliver_head(f->attempts[index].call, &head);
    headers_fini(&head);
}

/* Ends an attempt as a backend would. `pushback` may be NULL. */
static inline void relay(struct fixture *f, size_t index, enum rpc_code code,
                         const char *pushback) {
    struct status status = status_new(code, "attempt %zu", index);
    status.is_relayed = true;
    if (pushback)
        headers_add(&status.trailers, TEXT("grpc-retry-pushback-ms"), text_of(pushback));
    call_end(f->attempts[index].call, status);
}

static inline void expect(struct fixture *f, enum rpc_code code, size_t attempts) {
    loop_turn(f->loop, false);
    assert_completed(&f->recorder, code);
    assert_int_equal(f->count, attempts);
}
