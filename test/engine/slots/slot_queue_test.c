#include "engine/slots/slot_queue.h"
#include "test/support/latch.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

#include <stdatomic.h>

#define assert_load(queue, expected_running, expected_queued)               \
    do {                                                                    \
        assert_int_equal(slot_queue_load(queue).running, expected_running); \
        assert_int_equal(slot_queue_load(queue).queued, expected_queued);   \
    } while (0)

/* Returns a queue whose only slot is taken. */
static struct slot_queue *busy_queue_new(size_t queue_limit) {
    struct slot_queue *queue = slot_queue_new(
        &(struct slot_queue_settings){.name = "gpu", .slots = 1, .queue_limit = queue_limit});
    CHECK(queue && slot_queue_try_take(queue));
    return queue;
}

struct test_waiter {
    struct slot_waiter waiter;
    struct slot_request *request;
    struct slot_queue *queue;
    size_t grants, displacements;
};

static void on_displaced(struct slot_waiter *base, struct slot_queue *queue) {
    struct test_waiter *waiter = CONTAINER_OF(base, struct test_waiter, waiter);
    waiter->request = NULL;
    waiter->displacements++;
}

static void on_grant(struct slot_waiter *base, struct slot_queue *queue) {
    struct test_waiter *waiter = CONTAINER_OF(base, struct test_waiter, waiter);
    waiter->request = NULL;
    waiter->queue = queue;
    waiter->grants++;
}

static void waiter_init(struct test_waiter *waiter, struct loop *loop, enum priority priority,
                        int64_t arrival_ns) {
    *waiter = (struct test_waiter){
        .waiter = {priority, arrival_ns, on_grant, .on_displaced = on_displaced}};
    waiter->request = slot_request_new(loop, &waiter->waiter, 2);
    assert_non_null(waiter->request);
}

static void waiter_queue(struct test_waiter *waiter, struct loop *loop, struct slot_queue *queue) {
    waiter_init(waiter, loop, PRIORITY_NORMAL, 0);
    assert_true(slot_request_join(waiter->request, 0, queue, false));
}

/* Stands in for another reactor, which returns a slot when it is told to. */
struct releaser {
    pthread_t thread;
    struct slot_queue *queue;
    struct latch may_release;
};

static void *run_releaser(void *argument) {
    struct releaser *releaser = argument;
    if (latch_wait(&releaser->may_release))
        slot_queue_return_slot(releaser->queue);
    return NULL;
}

static void releaser_start(struct releaser *releaser, struct slot_queue *queue) {
    releaser->queue = queue;
    latch_init(&releaser->may_release);
    assert_int_equal(pthread_create(&releaser->thread, NULL, run_releaser, releaser), 0);
}

static void releaser_join(struct releaser *releaser) {
    assert_int_equal(pthread_join(releaser->thread, NULL), 0);
    latch_fini(&releaser->may_release);
}

static void release_on_another_thread(struct slot_queue *queue) {
    struct releaser releaser;
    releaser_start(&releaser, queue);
    latch_open(&releaser.may_release);
    releaser_join(&releaser);
}

static void l13_request_withdrawn_before_the_release_gets_no_slot(void **state) {
    struct slot_queue *queue = busy_queue_new(8);
    struct test_waiter waiter;
    waiter_queue(&waiter, *state, queue);
    slot_request_withdraw(waiter.request);
    assert_load(queue, 1, 0);
    release_on_another_thread(queue);
    assert_load(queue, 0, 0);
    loop_turn(*state, false);
    assert_int_equal(waiter.grants, 0);
    slot_queue_release(queue);
}

static void l13_grant_in_flight_to_a_withdrawn_request_is_given_back(void **state) {
    struct slot_queue *queue = busy_queue_new(8);
    struct test_waiter waiter;
    waiter_queue(&waiter, *state, queue);
    release_on_another_thread(queue);
    slot_request_withdraw(waiter.request);
    assert_load(queue, 1, 0);
    loop_turn(*state, false);
    assert_int_equal(waiter.grants, 0);
    assert_load(queue, 0, 0);
    slot_queue_release(queue);
}

static void l13_orphaned_grant_passes_to_the_next_waiter(void **state) {
    struct slot_queue *queue = busy_queue_new(8);
    struct loop *other_loop = stepped_loop_new();
    struct test_waiter gone, next;
    waiter_queue(&gone, *state, queue);
    waiter_queue(&next, other_loop, queue);
    release_on_another_thread(queue);
    slot_request_withdraw(gone.request);
    loop_turn(*state, false);
    assert_false(slot_queue_try_take(queue));
    assert_int_equal(gone.grants + next.grants, 0);
    loop_turn(other_loop, false);
    assert_int_equal(next.grants, 1);
    slot_queue_return_slot(queue);
    assert_load(queue, 0, 0);
    slot_queue_release(queue);
    loop_free(other_loop);
}

static void l13_two_queues_that_free_for_one_request_grant_one_slot(void **state) {
    struct slot_queue *a = busy_queue_new(8), *b = busy_queue_new(8);
    struct test_waiter both, behind;
    waiter_queue(&both, *state, a);
    assert_true(slot_request_join(both.request, 1, b, false));
    waiter_queue(&behind, *state, b);
    release_on_another_thread(a);
    release_on_another_thread(b);
    loop_turn(*state, false);
    assert_int_equal(both.grants, 1);
    assert_ptr_equal(both.queue, a);
    assert_ptr_equal(behind.queue, b);
    slot_queue_return_slot(a);
    slot_queue_return_slot(b);
    assert_load(a, 0, 0);
    assert_load(b, 0, 0);
    slot_queue_release(a);
    slot_queue_release(b);
}

static void l13_slot_found_on_joining_is_given_back_by_a_withdrawn_request(void **state) {
    struct slot_queue *a = busy_queue_new(8), *b = busy_queue_new(8);
    struct test_waiter waiter;
    release_on_another_thread(a);
    release_on_another_thread(b);
    waiter_queue(&waiter, *state, a);
    assert_true(slot_request_join(waiter.request, 1, b, false));
    assert_load(a, 1, 0);
    assert_load(b, 0, 0);
    slot_request_withdraw(waiter.request);
    loop_turn(*state, false);
    assert_int_equal(waiter.grants, 0);
    assert_load(a, 0, 0);
    slot_queue_release(a);
    slot_queue_release(b);
}

/* The orders above, left unsynchronised so that ThreadSanitizer can judge them. */
static void l13_withdrawal_that_races_two_releases_leaves_every_slot_free(void **state) {
    for (size_t round = 0; round < 100; round++) {
        struct slot_queue *queues[] = {busy_queue_new(8), busy_queue_new(8)};
        struct releaser releasers[2];
        struct test_waiter waiter;
        waiter_init(&waiter, *state, PRIORITY_NORMAL, 0);
        for (size_t i = 0; i < LENGTH(releasers); i++) {
            assert_true(slot_request_join(waiter.request, i, queues[i], false));
            releaser_start(&releasers[i], queues[i]);
        }
        latch_open(&releasers[0].may_release);
        latch_open(&releasers[1].may_release);
        slot_request_withdraw(waiter.request);
        releaser_join(&releasers[0]);
        releaser_join(&releasers[1]);
        loop_turn(*state, false);
        assert_int_equal(waiter.grants, 0);
        for (size_t i = 0; i < LENGTH(releasers); i++) {
            assert_load(queues[i], 0, 0);
            slot_queue_release(queues[i]);
        }
    }
}

static void granted_request_leaves_its_other_queues(void **state) {
    struct slot_queue *a = busy_queue_new(8), *b = busy_queue_new(8);
    struct test_waiter waiter;
    waiter_queue(&waiter, *state, a);
    assert_true(slot_request_join(waiter.request, 1, b, false));
    slot_queue_return_slot(b);
    assert_int_equal(waiter.grants, 0);
    loop_turn(*state, false);
    assert_ptr_equal(waiter.queue, b);
    assert_load(a, 1, 0);
    slot_queue_return_slot(a);
    slot_queue_return_slot(b);
    slot_queue_release(a);
    slot_queue_release(b);
}

static void slots_go_by_priority_then_arrival_then_order_of_joining(void **state) {
    static const struct {
        enum priority priority;
        int64_t arrival_ns;
    } joins[] = {{PRIORITY_LOW, 1},     {PRIORITY_NORMAL, 20}, {PRIORITY_NORMAL, 40},
                 {PRIORITY_HIGH, 90},   {PRIORITY_NORMAL, 30}, {PRIORITY_NORMAL, 10},
                 {PRIORITY_NORMAL, 10}, {PRIORITY_HIGH, 80}};
    static const size_t order[LENGTH(joins)] = {7, 3, 5, 6, 1, 4, 2, 0};
    struct slot_queue *queue = busy_queue_new(8);
    struct test_waiter waiters[LENGTH(joins)];
    for (size_t i = 0; i < LENGTH(joins); i++) {
        waiter_init(&waiters[i], *state, joins[i].priority, joins[i].arrival_ns);
        assert_true(slot_request_join(waiters[i].request, 0, queue, false));
    }
    for (size_t i = 0; i < LENGTH(order); i++) {
        slot_queue_return_slot(queue);
        assert_false(slot_queue_try_take(queue));
        loop_turn(*state, false);
        assert_int_equal(waiters[order[i]].grants, 1);
        assert_load(queue, 1, LENGTH(order) - 1 - i);
    }
    slot_queue_return_slot(queue);
    slot_queue_release(queue);
}

static void new_slots_go_to_the_queue_and_surplus_ones_lapse(void **state) {
    struct slot_queue *queue = busy_queue_new(8);
    struct test_waiter first, second;
    waiter_queue(&first, *state, queue);
    waiter_queue(&second, *state, queue);
    slot_queue_configure(queue, &(struct slot_queue_settings){.slots = 2});
    loop_turn(*state, false);
    assert_int_equal(slot_queue_load(queue).running, 2);
    assert_int_equal(slot_queue_load(queue).queued, 1);

    slot_queue_configure(queue, &(struct slot_queue_settings){.slots = 1});
    slot_queue_return_slot(queue);
    assert_int_equal(slot_queue_load(queue).running, 1);
    assert_int_equal(slot_queue_load(queue).queued, 1);
    slot_queue_return_slot(queue);
    loop_turn(*state, false);
    assert_int_equal(slot_queue_load(queue).queued, 0);
    assert_string_equal(slot_queue_settings(queue).name, "gpu");

    size_t count = slot_queue_count();
    slot_queue_release(queue);
    assert_int_equal(slot_queue_count(), count);
    slot_queue_return_slot(queue);
    assert_int_equal(slot_queue_count(), count - 1);
}

static void full_queue_refuses_all_but_those_admitted_before(void **state) {
    struct slot_queue *queue = busy_queue_new(1);
    struct test_waiter queued, late;
    waiter_queue(&queued, *state, queue);
    assert_true(slot_request_join(queued.request, 0, queue, false));
    waiter_init(&late, *state, PRIORITY_NORMAL, 0);
    assert_false(slot_request_join(late.request, 0, queue, false));
    assert_load(queue, 1, 1);
    assert_true(slot_request_join(late.request, 0, queue, true));
    assert_load(queue, 1, 2);
    slot_request_withdraw(queued.request);
    slot_request_withdraw(late.request);
    waiter_queue(&queued, *state, queue);
    slot_request_withdraw(queued.request);
    slot_queue_return_slot(queue);
    slot_queue_release(queue);
}

static void slot_request_is_displaced_only_when_it_has_lost_every_position(void **state) {
    struct slot_queue *a = busy_queue_new(1), *b = busy_queue_new(1);
    struct test_waiter low, high;
    waiter_queue(&low, *state, a);
    assert_true(slot_request_join(low.request, 1, b, false));
    waiter_init(&high, *state, PRIORITY_HIGH, 0);
    for (size_t i = 0; i < 2; i++) {
        assert_true(slot_request_join(high.request, i, i ? b : a, false));
        loop_turn(*state, false);
        assert_int_equal(low.displacements, i);
    }
    slot_request_withdraw(high.request);
    slot_queue_return_slot(a);
    slot_queue_return_slot(b);
    slot_queue_release(a);
    slot_queue_release(b);
}

static void l13_request_withdrawn_as_it_is_displaced_gives_no_slot_back(void **state) {
    struct slot_queue *queue = busy_queue_new(1);
    struct test_waiter low, high;
    waiter_queue(&low, *state, queue);
    waiter_init(&high, *state, PRIORITY_HIGH, 0);
    assert_true(slot_request_join(high.request, 0, queue, false));
    slot_request_withdraw(low.request);
    loop_turn(*state, false);
    assert_int_equal(low.displacements + high.grants, 0);
    assert_load(queue, 1, 1);
    slot_request_withdraw(high.request);
    slot_queue_return_slot(queue);
    slot_queue_release(queue);
}

struct offerer {
    struct slot_holder holder;
    struct slot_queue *queue;
    struct slot_offer *offer;
};

static void on_preempt(struct slot_holder *holder) {
    struct offerer *offerer = CONTAINER_OF(holder, struct offerer, holder);
    offerer->offer = NULL;
    slot_queue_return_slot(offerer->queue);
}

static void offers_go_restartable_first_and_then_by_client_one_for_each_request(void **state) {
    static const struct {
        uintptr_t client;
        enum offer_kind kind;
    } offers[] = {{1, OFFER_STALLED},
                  {2, OFFER_STALLED},
                  {2, OFFER_STALLED},
                  {3, OFFER_STALLED},
                  {4, OFFER_RESTARTABLE}};
    struct slot_queue *queue =
        slot_queue_new(&(struct slot_queue_settings){"gpu", .slots = LENGTH(offers)});
    struct loop *other_loop = stepped_loop_new();
    struct offerer offerers[LENGTH(offers)];
    for (size_t i = 0; i < LENGTH(offers); i++) {
        assert_true(slot_queue_try_take(queue));
        offerers[i] = (struct offerer){{on_preempt}, .queue = queue};
        offerers[i].offer = slot_offer_new(queue, other_loop, &offerers[i].holder, offers[i].client,
                                           offers[i].kind);
    }
    struct test_waiter waiters[2];
    for (size_t round = 0; round < LENGTH(waiters); round++) {
        /* The offers make room, though queue_limit is zero. */
        waiter_queue(&waiters[round], *state, queue);
        loop_turn(other_loop, false);
        loop_turn(*state, false);
        assert_int_equal(waiters[round].grants, 1);
        for (size_t i = 0; i < LENGTH(offers); i++)
            assert_int_equal(!offerers[i].offer, i == 4 || (round && i == 2));
    }
    for (size_t i = 0; i < LENGTH(offers); i++) {
        slot_offer_withdraw(offerers[i].offer);
        slot_queue_return_slot(queue);
    }
    slot_queue_release(queue);
    loop_free(other_loop);
}

static void l13_offer_that_is_picked_needlessly_keeps_its_slot_or_outlives_its_queue(void **state) {
    size_t count = slot_queue_count();
    struct slot_queue *queue = busy_queue_new(8);
    struct offerer offerer = {{on_preempt}, .queue = queue};
    offerer.offer = slot_offer_new(queue, *state, &offerer.holder, 1, OFFER_STALLED);
    struct test_waiter waiter;
    waiter_queue(&waiter, *state, queue);
    slot_request_withdraw(waiter.request);
    loop_turn(*state, false);
    assert_non_null(offerer.offer);

    waiter_queue(&waiter, *state, queue);
    slot_request_withdraw(waiter.request);
    slot_offer_withdraw(offerer.offer);
    slot_queue_return_slot(queue);
    slot_queue_release(queue);
    assert_int_equal(slot_queue_count(), count + 1);
    loop_turn(*state, false);
    assert_int_equal(slot_queue_count(), count);
}

/* The storm: reactors whose clients take, queue for, abandon, offer and release slots at random. */

enum { REACTORS = 4, CLIENTS = 6, QUEUES = 3, STEPS = 10000 };

struct storm {
    struct slot_queue *queues[QUEUES];
    struct latch may_start;
    /* Relaxed, so that counting adds no ordering that would hide a race. */
    atomic_size_t in_use[QUEUES], excesses;
};

struct client {
    struct slot_waiter waiter;
    struct slot_holder holder;
    struct reactor *reactor;
    struct slot_request *request;
    struct slot_offer *offer;
    struct slot_queue *queue;
};

struct reactor {
    pthread_t thread;
    struct storm *storm;
    struct loop *loop;
    uint64_t random;
    struct client clients[CLIENTS];
    size_t grants, withdrawals;
};

static atomic_size_t *users_of(struct client *client) {
    /* Each queue has one more slot than its index. */
    return &client->reactor->storm->in_use[slot_queue_settings(client->queue).slots - 1];
}

static void client_occupy(struct client *client, struct slot_queue *queue) {
    client->queue = queue;
    if (atomic_fetch_add_explicit(users_of(client), 1, memory_order_relaxed) >=
        slot_queue_settings(queue).slots)
        client->reactor->storm->excesses++;
    struct reactor *reactor = client->reactor;
    size_t kind = unit_random(&reactor->random, (size_t)2 * OFFER_KIND_COUNT);
    if (kind < OFFER_KIND_COUNT)
        client->offer = slot_offer_new(queue, reactor->loop, &client->holder, (uintptr_t)reactor,
                                       (enum offer_kind)kind);
}

static void on_client_grant(struct slot_waiter *base, struct slot_queue *queue) {
    struct client *client = CONTAINER_OF(base, struct client, waiter);
    client->request = NULL;
    client->reactor->grants++;
    client_occupy(client, queue);
}

static void client_leave(struct client *client) {
    client->reactor->withdrawals += client->request != NULL;
    slot_request_withdraw(client->request);
    client->request = NULL;
    slot_offer_withdraw(client->offer);
    client->offer = NULL;
    if (!client->queue)
        return;
    atomic_fetch_sub_explicit(users_of(client), 1, memory_order_relaxed);
    slot_queue_return_slot(client->queue);
    client->queue = NULL;
}

static void on_client_displaced(struct slot_waiter *base, struct slot_queue *queue) {
    CONTAINER_OF(base, struct client, waiter)->request = NULL;
}

static void on_client_preempt(struct slot_holder *holder) {
    struct client *client = CONTAINER_OF(holder, struct client, holder);
    client->offer = NULL;
    client_leave(client);
}

static void client_arrive(struct client *client, int64_t now_ns) {
    struct reactor *reactor = client->reactor;
    struct slot_queue **queues = reactor->storm->queues;
    size_t first = unit_random(&reactor->random, QUEUES);
    if (slot_queue_try_take(queues[first])) {
        client_occupy(client, queues[first]);
        return;
    }
    size_t positions = 1 + unit_random(&reactor->random, QUEUES), joined = 0;
    enum priority priority = (enum priority)unit_random(&reactor->random, PRIORITY_COUNT);
    client->waiter = (struct slot_waiter){
        priority,           now_ns,
        on_client_grant,    on_client_displaced,
        (uintptr_t)reactor, .is_provisional = unit_random(&reactor->random, 8) == 0};
    client->request = slot_request_new(reactor->loop, &client->waiter, positions);
    CHECK(client->request);
    for (size_t i = 0; i < positions; i++)
        joined += slot_request_join(client->request, i, queues[(first + i) % QUEUES], false);
    if (!joined)
        client_leave(client);
}

static void *run_reactor(void *argument) {
    struct reactor *reactor = argument;
    if (!latch_wait(&reactor->storm->may_start))
        return NULL;
    for (int64_t step = 0; step < STEPS; step++) {
        struct client *client = &reactor->clients[unit_random(&reactor->random, CLIENTS)];
        if (unit_random(&reactor->random, 4) == 0)
            loop_turn(reactor->loop, false);
        else if (!client->request && !client->queue)
            client_arrive(client, step);
        else if (client->queue || unit_random(&reactor->random, 2))
            client_leave(client);
    }
    for (size_t i = 0; i < CLIENTS; i++)
        client_leave(&reactor->clients[i]);
    return NULL;
}

static void l13_storm_never_exceeds_the_slots_and_leaves_them_all_free(void **state) {
    static struct storm storm;
    static struct reactor reactors[REACTORS];
    latch_init(&storm.may_start);
    for (size_t i = 0; i < QUEUES; i++)
        storm.queues[i] = slot_queue_new(
            &(struct slot_queue_settings){.name = "gpu", .slots = i + 1, .queue_limit = 6});
    for (size_t i = 0; i < REACTORS; i++) {
        struct reactor *reactor = &reactors[i];
        *reactor = (struct reactor){.storm = &storm, .loop = stepped_loop_new(), .random = i};
        for (size_t j = 0; j < CLIENTS; j++)
            reactor->clients[j] =
                (struct client){.holder = {on_client_preempt}, .reactor = reactor};
        assert_int_equal(pthread_create(&reactor->thread, NULL, run_reactor, reactor), 0);
    }
    latch_open(&storm.may_start);
    size_t grants = 0, withdrawals = 0;
    for (size_t i = 0; i < REACTORS; i++) {
        assert_int_equal(pthread_join(reactors[i].thread, NULL), 0);
        grants += reactors[i].grants;
        withdrawals += reactors[i].withdrawals;
    }
    for (size_t i = 0; i < REACTORS; i++) {
        loop_turn(reactors[i].loop, false); /* Orphaned grants are still posted. */
        loop_free(reactors[i].loop);
    }
    assert_int_equal(storm.excesses, 0);
    assert_true(grants > 0 && withdrawals > 0);
    for (size_t i = 0; i < QUEUES; i++) {
        assert_load(storm.queues[i], 0, 0);
        slot_queue_release(storm.queues[i]);
    }
    latch_fini(&storm.may_start);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(l13_request_withdrawn_before_the_release_gets_no_slot),
        loop_test(l13_grant_in_flight_to_a_withdrawn_request_is_given_back),
        loop_test(l13_orphaned_grant_passes_to_the_next_waiter),
        loop_test(l13_two_queues_that_free_for_one_request_grant_one_slot),
        loop_test(l13_slot_found_on_joining_is_given_back_by_a_withdrawn_request),
        loop_test(l13_withdrawal_that_races_two_releases_leaves_every_slot_free),
        loop_test(granted_request_leaves_its_other_queues),
        loop_test(slots_go_by_priority_then_arrival_then_order_of_joining),
        loop_test(new_slots_go_to_the_queue_and_surplus_ones_lapse),
        loop_test(full_queue_refuses_all_but_those_admitted_before),
        loop_test(slot_request_is_displaced_only_when_it_has_lost_every_position),
        loop_test(l13_request_withdrawn_as_it_is_displaced_gives_no_slot_back),
        loop_test(offers_go_restartable_first_and_then_by_client_one_for_each_request),
        loop_test(l13_offer_that_is_picked_needlessly_keeps_its_slot_or_outlives_its_queue),
        cmocka_unit_test(l13_storm_never_exceeds_the_slots_and_leaves_them_all_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
