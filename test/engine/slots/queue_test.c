/* How groups take turns. slot_queue_test.c covers calls that have no group. */
#include "engine/slots/queue.h"
#include "test/support/unit.h"

#include <ctype.h>

enum { CAPACITY = 64 };

/* A capital letter names a group, and a small one a connection. */
struct fixture {
    struct queue queue;
    struct queue_entry entries[CAPACITY];
    char names[CAPACITY];
    size_t count;
};

static uintptr_t client_of(char name) {
    return isupper(name) ? queue_group_id((uint64_t)name) : (uintptr_t)name * 8;
}

static void add(struct fixture *f, enum priority priority, const char *names) {
    for (; *names; names++, f->count++) {
        f->names[f->count] = *names;
        queue_add(&f->queue, &f->entries[f->count], priority, client_of(*names), (int64_t)f->count);
    }
}

static char name_of(const struct fixture *f, const struct queue_entry *entry) {
    return (char)(entry ? f->names[entry - f->entries] : '-');
}

static void expect_served(struct fixture *f, const char *names) {
    for (; *names; names++) {
        struct queue_entry *first = queue_first(&f->queue);
        assert_int_equal(name_of(f, first), *names);
        if (first)
            queue_serve(first);
    }
}

static char victim_for(const struct fixture *f, enum priority priority, char name) {
    return name_of(f, queue_victim(&f->queue, priority, client_of(name)));
}

static void calls_without_a_group_share_one_turn(void **state) {
    struct fixture f = {0};
    add(&f, PRIORITY_NORMAL, "AAABxyzB");
    add(&f, PRIORITY_HIGH, "C");
    expect_served(&f, "CABxAByAz-");
}

static void a_new_group_goes_ahead_of_the_one_just_served(void **state) {
    struct fixture f = {0};
    add(&f, PRIORITY_NORMAL, "AAA");
    expect_served(&f, "A");
    add(&f, PRIORITY_NORMAL, "B");
    expect_served(&f, "BAA-");
}

static void a_series_of_new_groups_starves_no_other(void **state) {
    struct fixture f = {0};
    add(&f, PRIORITY_NORMAL, "AAA");
    expect_served(&f, "A");
    add(&f, PRIORITY_NORMAL, "B");
    expect_served(&f, "B");
    add(&f, PRIORITY_NORMAL, "C");
    expect_served(&f, "ACA-");
}

static void the_longest_group_is_displaced_however_many_connections_it_has(void **state) {
    struct fixture f = {0};
    add(&f, PRIORITY_NORMAL, "wxyAA");
    assert_int_equal(victim_for(&f, PRIORITY_NORMAL, 'B'), 'y');
    assert_int_equal(victim_for(&f, PRIORITY_HIGH, 'A'), 'y');
    assert_int_equal(victim_for(&f, PRIORITY_NORMAL, 'A'), '-');
    assert_int_equal(victim_for(&f, PRIORITY_NORMAL, 'z'), '-');
    add(&f, PRIORITY_NORMAL, "AAAB");
    assert_int_equal(victim_for(&f, PRIORITY_NORMAL, 'z'), 'A');
    assert_int_equal(victim_for(&f, PRIORITY_HIGH, 'z'), 'A');
    assert_int_equal(victim_for(&f, PRIORITY_LOW, 'C'), '-');
    for (size_t i = 0; i < f.count; i++)
        queue_remove(&f.entries[i]);
    assert_int_equal(queue_length(&f.queue), 0);
}

static void a_demoted_group_loses_its_turn(void **state) {
    struct fixture f = {0};
    add(&f, PRIORITY_NORMAL, "ABC");
    queue_move_to_back(&f.queue, client_of('A'));
    expect_served(&f, "BCA-");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_without_a_group_share_one_turn),
        cmocka_unit_test(a_new_group_goes_ahead_of_the_one_just_served),
        cmocka_unit_test(a_series_of_new_groups_starves_no_other),
        cmocka_unit_test(the_longest_group_is_displaced_however_many_connections_it_has),
        cmocka_unit_test(a_demoted_group_loses_its_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
