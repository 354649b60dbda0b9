#include "gateway/keys/buckets.h"
#include "test/support/unit.h"

#include <pthread.h>

static const struct bucket_rate slow = {10 * SECOND, 3};

static size_t drain(struct buckets *buckets, uint64_t key, struct bucket_rate rate,
                    int64_t now_ns) {
    size_t taken = 0;
    while (buckets_take(buckets, key, rate, now_ns) == 0)
        taken++;
    return taken;
}

static void a_bucket_admits_its_burst_and_then_its_rate(void **state) {
    struct buckets *buckets = buckets_new(false);
    struct bucket_rate rate = {MILLISECOND, 50};
    size_t taken = 0;
    for (int64_t now_ns = SECOND; now_ns <= 8 * SECOND; now_ns += 7 * MILLISECOND / 2)
        taken += drain(buckets, 0, rate, now_ns);
    assert_int_equal(taken, 50 + 7000);
    assert_int_equal(buckets_take(buckets, 0, rate, 8 * SECOND + 1), MILLISECOND - 1);
    assert_int_equal(drain(buckets, 0, rate, 1000 * SECOND), 50);
    buckets_free(buckets);
}

static void a_flood_of_keys_resets_no_bucket_and_its_places_are_reused(void **state) {
    struct buckets *buckets = buckets_new(true);
    assert_int_equal(drain(buckets, 0, slow, SECOND), 3);
    assert_int_equal(buckets_take(buckets, 1, slow, SECOND), 0);
    size_t admitted = 0;
    for (uint64_t key = 2; key < 600000; key++) {
        admitted += buckets_take(buckets, key, slow, SECOND) == 0;
        if (key == 50001)
            assert_int_equal(admitted, 50000);
    }
    assert_in_range(admitted, 250000, 300000);
    assert_int_equal(drain(buckets, 0, slow, SECOND), 0);
    assert_int_equal(drain(buckets, 1, slow, SECOND), 2);
    assert_int_equal(drain(buckets, 600000, slow, 31 * SECOND), 3);
    buckets_free(buckets);
}

static void a_new_rate_keeps_what_a_bucket_lacks_up_to_the_new_burst(void **state) {
    struct buckets *buckets = buckets_new(false);
    assert_int_equal(drain(buckets, 0, slow, SECOND), 3);
    assert_int_equal(drain(buckets, 0, (struct bucket_rate){SECOND, 5}, SECOND), 2);
    assert_int_equal(buckets_take(buckets, 0, (struct bucket_rate){SECOND, 1}, SECOND), SECOND);
    buckets_free(buckets);
}

struct taker {
    pthread_t thread;
    struct buckets *buckets;
    size_t taken;
};

static void *take_all(void *argument) {
    struct taker *taker = argument;
    taker->taken = drain(taker->buckets, 7, (struct bucket_rate){SECOND, 100000}, SECOND);
    return NULL;
}

static void threads_share_a_bucket_exactly(void **state) {
    struct buckets *buckets = buckets_new(true);
    struct taker takers[4];
    size_t taken = 0;
    for (size_t i = 0; i < LENGTH(takers); i++) {
        takers[i].buckets = buckets;
        assert_int_equal(pthread_create(&takers[i].thread, NULL, take_all, &takers[i]), 0);
    }
    for (size_t i = 0; i < LENGTH(takers); i++) {
        pthread_join(takers[i].thread, NULL);
        taken += takers[i].taken;
    }
    assert_int_equal(taken, 100000);
    buckets_free(buckets);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bucket_admits_its_burst_and_then_its_rate),
        cmocka_unit_test(a_flood_of_keys_resets_no_bucket_and_its_places_are_reused),
        cmocka_unit_test(a_new_rate_keeps_what_a_bucket_lacks_up_to_the_new_burst),
        cmocka_unit_test(threads_share_a_bucket_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
