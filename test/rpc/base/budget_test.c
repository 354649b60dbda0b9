#include "rpc/base/budget.h"

#include "test/support/unit.h"

enum { LIMIT = 16 << 20, STEP = 256 << 10, CLIENTS = 4 };

static size_t overload_count;

static void count_overload(void *unused) {
    overload_count++;
}

static int set_up(void **state) {
    overload_count = 0;
    budget_set_limit(LIMIT);
    budget_on_overload(count_overload, NULL);
    return 0;
}

static void fill(struct budget_account *call) {
    while (budget_take(call, STEP)) {
    }
}

static void empty_and_close(struct budget_account *call) {
    size_t held = call->held;
    budget_account_close(call);
    budget_give(call, held);
}

static void one_call_may_hold_the_limit_and_no_more(void **state) {
    struct budget_account *client = budget_account_open(NULL), *call = budget_account_open(client);
    fill(call);
    assert_int_equal(call->held, LIMIT);
    assert_int_equal(client->held, LIMIT);
    assert_int_equal(budget_excess(), 0);
    budget_account_close(client);
    empty_and_close(call);
    assert_int_equal(budget_used(), 0);
}

static void greedy_clients_leave_room_for_a_small_one_until_they_are_evicted(void **state) {
    struct budget_account *clients[CLIENTS], *calls[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++)
        calls[i] = budget_account_open(clients[i] = budget_account_open(NULL));
    for (size_t i = 1; i < CLIENTS; i++)
        fill(calls[i]);
    assert_true(budget_take(calls[0], STEP));
    assert_in_range(budget_used(), LIMIT + 1, LIMIT + LIMIT / 2);
    assert_true(overload_count > 0 && budget_excess() > budget_used() - LIMIT);
    for (size_t i = 0; i < CLIENTS; i++) {
        empty_and_close(calls[i]);
        budget_account_close(clients[i]);
    }
    assert_int_equal(budget_used(), 0);
}

static void bytes_that_were_charged_by_force_make_no_room_when_they_are_given_back(void **state) {
    struct budget_account *client = budget_account_open(NULL), *call = budget_account_open(client);
    fill(call);
    budget_charge(call, 1000);
    budget_give(call, 1000);
    assert_false(budget_take(call, 1000));
    budget_account_close(client);
    empty_and_close(call);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(
            bytes_that_were_charged_by_force_make_no_room_when_they_are_given_back, set_up),
        cmocka_unit_test_setup(one_call_may_hold_the_limit_and_no_more, set_up),
        cmocka_unit_test_setup(greedy_clients_leave_room_for_a_small_one_until_they_are_evicted,
                               set_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
