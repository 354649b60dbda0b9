/* Rule L3, through a real container. */
#include "rpc/call/metadata.h"
#include "test/support/fake_fanout.h"
#include "test/support/unit.h"

#include <stdlib.h>

#define DETAILS TEXT("grpc-status-details-bin")

static const struct container_rules all = {.policy = POLICY_ALL};
static const struct container_rules wait_for_all = {.policy = POLICY_ALL, .wait_for_all = true};

static void fail_with_details(struct fake *fake, const char *message) {
    struct status status = status_new(RPC_NOT_FOUND, "%s", message);
    status.is_relayed = true;
    headers_add(&status.trailers, TEXT("grpc-status"), TEXT("5"));
    headers_add(&status.trailers, TEXT("x-shard"), TEXT("7"));
    headers_add(&status.trailers, DETAILS, TEXT("CAU"));
    call_end(fake->call, status);
}

static void l3_root_cause_is_reported_without_the_cancellations_it_caused(void **state) {
    for (size_t root = 0; root < 3; root++) {
        struct fake_fanout *f = fake_fanout_launched(all, 3);
        fake_fail(&f->fakes[root], RPC_DATA_LOSS, "bad disk");
        fake_fanout_expect(f, RPC_DATA_LOSS);
        assert_int_equal(f->fakes[(root + 1) % 3].code, RPC_CANCELLED);
        assert_text(status_message(&f->recorder.status), "bad disk");
        fake_fanout_free(f);
    }
}

static void l3_cancellation_that_arrives_first_does_not_hide_the_root_cause(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 3);
    fake_fail(&f->fakes[0], RPC_CANCELLED, "");
    fake_fail(&f->fakes[2], RPC_INTERNAL, "crashed");
    fake_fanout_expect(f, RPC_INTERNAL);
    assert_text(status_message(&f->recorder.status),
                "2 of 3 calls failed: 1 x INTERNAL (crashed); 1 x CANCELLED");
    fake_fanout_free(f);
}

static void l3_cancellation_by_a_backend_is_a_cause_when_there_is_no_other(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 3);
    fake_fail(&f->fakes[1], RPC_CANCELLED, "shutting down");
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_text(status_message(&f->recorder.status), "shutting down");
    fake_fanout_free(f);
}

static void l3_causes_are_counted_and_the_earliest_gives_the_code(void **state) {
    struct fake_fanout *f = fake_fanout_launched(wait_for_all, 6);
    fake_fail(&f->fakes[4], RPC_UNAVAILABLE, "down");
    fake_fail(&f->fakes[0], RPC_INTERNAL, "down");
    fake_succeed(&f->fakes[1]);
    loop_turn(f->loop, false);
    fake_fail(&f->fakes[2], RPC_UNAVAILABLE, "down");
    fake_fail(&f->fakes[3], RPC_UNAVAILABLE, "busy");
    fake_fail(&f->fakes[5], RPC_UNAVAILABLE, "down");
    fake_fanout_expect(f, RPC_UNAVAILABLE);
    assert_text(
        status_message(&f->recorder.status),
        "5 of 6 calls failed: 3 x UNAVAILABLE (down); 1 x INTERNAL (down); 1 x UNAVAILABLE (busy)");
    fake_fanout_free(f);
}

static void l3_details_are_kept_only_with_the_message_they_repeat(void **state) {
    for (int is_same = 0; is_same < 2; is_same++) {
        struct fake_fanout *f = fake_fanout_launched(wait_for_all, 2);
        fail_with_details(&f->fakes[0], "no key");
        fail_with_details(&f->fakes[1], is_same ? "no key" : "no table");
        fake_fanout_expect(f, RPC_NOT_FOUND);
        const struct status *status = &f->recorder.status;
        assert_int_equal(text_equals(status_message(status), TEXT("no key")), is_same);
        assert_text(headers_find(&status->trailers, DETAILS), is_same ? "CAU" : "(absent)");
        assert_text(headers_find(&status->trailers, TEXT("x-shard")), "7");
        assert_text(headers_find(&status->trailers, TEXT("grpc-status")), "(absent)");
        fake_fanout_free(f);
    }
}

/* The sum of the counts, each of which follows ": " or "; ". */
static size_t count_failures(const char *summary) {
    size_t sum = 0;
    while ((summary = strpbrk(summary, ":;")))
        sum += strtoul(++summary, NULL, 10);
    return sum;
}

/* Fails every call with a long message of its own, and reads the summary as a client would. */
static void assert_summary_fits(size_t count, const char *character) {
    struct string filler = {0};
    while (filler.length < 1500)
        string_add(&filler, text_of(character));
    struct fake_fanout *f = fake_fanout_launched(wait_for_all, count);
    for (size_t i = 0; i < count; i++)
        call_fail(f->fakes[i].call, (enum rpc_code)(RPC_CODE_COUNT - 1 - i % (RPC_CODE_COUNT - 1)),
                  "%zu%s", i, filler.data);
    fake_fanout_expect(f, RPC_UNAUTHENTICATED);

    struct headers trailers = {0};
    struct status received = {0};
    grpc_add_status(&trailers, &f->recorder.status);
    assert_true(grpc_read_status(&trailers, &received));
    size_t encoded_length = headers_find(&trailers, TEXT("grpc-message")).length;
    size_t counted = count_failures(received.message);
    status_fini(&received);
    headers_fini(&trailers);
    string_fini(&filler);
    fake_fanout_free(f);
    assert_in_range(encoded_length, 1, 4096);
    assert_int_equal(counted, count);
}

static void l3_thousands_of_non_ascii_causes_are_all_counted_within_4_kib(void **state) {
    static const char *const characters[] = {"é", "障", "🔥", "%"};
    static const size_t counts[] = {2, 6, 7, 4096};
    for (size_t i = 0; i < LENGTH(characters); i++)
        for (size_t j = 0; j < LENGTH(counts); j++)
            assert_summary_fits(counts[j], characters[i]);
}

/* Each such byte is sent as U+FFFD, which is nine bytes once encoded. */
static void l3_causes_that_are_not_utf8_are_all_counted_within_4_kib(void **state) {
    assert_summary_fits(4096, "\xe9");
    assert_summary_fits(2, "\xe9");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(l3_root_cause_is_reported_without_the_cancellations_it_caused),
        cmocka_unit_test(l3_cancellation_that_arrives_first_does_not_hide_the_root_cause),
        cmocka_unit_test(l3_cancellation_by_a_backend_is_a_cause_when_there_is_no_other),
        cmocka_unit_test(l3_causes_are_counted_and_the_earliest_gives_the_code),
        cmocka_unit_test(l3_details_are_kept_only_with_the_message_they_repeat),
        cmocka_unit_test(l3_thousands_of_non_ascii_causes_are_all_counted_within_4_kib),
        cmocka_unit_test(l3_causes_that_are_not_utf8_are_all_counted_within_4_kib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
