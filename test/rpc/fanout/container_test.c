/* Rules L1 and L2, and the policies. Rule L3 is in error_summary_test.c. */
#include "test/support/fake_fanout.h"
#include "test/support/unit.h"

static const struct container_rules all = {.policy = POLICY_ALL};
static const struct container_rules first = {.policy = POLICY_FIRST};
static const struct container_rules partial = {.policy = POLICY_PARTIAL};

static void cancel(struct fake_fanout *f) {
    call_cancel(&f->container->call);
}

static void cancel_container(struct fake *fake) {
    cancel(fake->context);
}

static void refuse(struct fake *fake) {
    fake_fail(fake, RPC_UNAVAILABLE, "refused");
}

/* A cancel that runs between the completions of one turn. */
struct queued_cancel {
    struct task task;
    struct fake_fanout *fanout;
};

static void run_queued_cancel(struct task *task) {
    cancel(CONTAINER_OF(task, struct queued_cancel, task)->fanout);
}

static void l1_all_calls_are_created_before_any_starts(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 4);
    for (size_t i = 0; i < f->count; i++) {
        assert_true(f->fakes[i].started_at > f->fakes[3].opened_at);
        assert_int_equal(f->fakes[i].starts, 1);
        assert_int_equal(f->fakes[i].sent, strlen("request"));
        fake_succeed(&f->fakes[i]);
    }
    fake_fanout_expect(f, RPC_OK);
    fake_fanout_free(f);
}

static void l1_failure_to_create_a_call_starts_none(void **state) {
    for (size_t unopenable = 0; unopenable < 3; unopenable++) {
        struct fake_fanout *f = fake_fanout_new(first, 3);
        f->unopenable = unopenable;
        container_launch(f->container, f->count);
        fake_fanout_expect(f, RPC_RESOURCE_EXHAUSTED);
        for (size_t i = 0; i < f->count; i++) {
            assert_int_equal(f->fakes[i].starts, 0);
            assert_int_equal(f->fakes[i].opened_at != 0, i < unopenable);
        }
        fake_fanout_free(f);
    }
}

static void l1_cancel_before_the_launch_creates_no_call(void **state) {
    for (size_t count = 0; count < 3; count++) {
        struct fake_fanout *f = fake_fanout_new(all, count);
        cancel(f);
        container_launch(f->container, count);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(f->fakes[i].opened_at, 0);
        fake_fanout_expect(f, RPC_CANCELLED);
        assert_int_equal(f->finishes, 0);
        fake_fanout_free(f);
    }
}

static void l1_cancel_with_no_launch_completes(void **state) {
    struct fake_fanout *f = fake_fanout_new(all, 2);
    cancel(f);
    fake_fanout_expect(f, RPC_CANCELLED);
    fake_fanout_free(f);
}

static void l1_cancel_from_inside_a_start_reaches_every_call(void **state) {
    for (size_t canceller = 0; canceller < 3; canceller++) {
        struct fake_fanout *f = fake_fanout_new(all, 3);
        f->fakes[canceller].on_start = cancel_container;
        container_launch(f->container, f->count);
        for (size_t i = 0; i < f->count; i++) {
            assert_int_equal(f->fakes[i].code, RPC_CANCELLED);
            assert_int_equal(f->fakes[i].starts, i <= canceller);
            assert_int_equal(f->fakes[i].sent != 0, i < canceller);
        }
        fake_fanout_expect(f, RPC_CANCELLED);
        fake_fanout_free(f);
    }
}

static void l1_call_that_fails_inside_its_start_does_not_disturb_the_launch(void **state) {
    struct fake_fanout *f = fake_fanout_new(all, 3);
    f->fakes[0].on_start = refuse;
    container_launch(f->container, f->count);
    assert_int_equal(f->results, 0);
    assert_int_equal(f->fakes[2].starts, 1);
    fake_fanout_expect(f, RPC_UNAVAILABLE);
    assert_int_equal(f->fakes[2].code, RPC_CANCELLED);
    fake_fanout_free(f);
}

static void l1_cancel_after_the_launch_reaches_every_running_call(void **state) {
    struct fake_fanout *f = fake_fanout_launched((struct container_rules){.wait_for_all = true}, 3);
    fake_succeed(&f->fakes[1]);
    loop_turn(f->loop, false);
    cancel(f);
    assert_int_equal(f->fakes[0].code, RPC_CANCELLED);
    assert_int_equal(f->fakes[2].code, RPC_CANCELLED);
    fake_fanout_expect(f, RPC_CANCELLED);
    fake_fanout_free(f);
}

static void l1_cancel_just_before_the_last_completion_wins(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 2);
    struct queued_cancel between = {.task.run = run_queued_cancel, .fanout = f};
    fake_succeed(&f->fakes[0]);
    loop_defer(f->loop, &between.task);
    fake_succeed(&f->fakes[1]);
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_int_equal(f->results, 1);
    assert_int_equal(f->finishes, 0);
    fake_fanout_free(f);
}

static void l1_cancel_inside_the_last_completion_wins(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 1);
    f->cancels_on_result = true;
    fake_succeed(&f->fakes[0]);
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_int_equal(f->finishes, 0);
    fake_fanout_free(f);
}

static void l1_cancel_inside_on_finish_wins(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 1);
    f->recorder.cancel_on_data = &f->container->call;
    fake_succeed(&f->fakes[0]);
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_int_equal(f->finishes, 1);
    fake_fanout_free(f);
}

static void l1_cancel_just_after_the_last_completion_is_harmless(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 2);
    struct queued_cancel after = {.task.run = run_queued_cancel, .fanout = f};
    fake_succeed(&f->fakes[0]);
    fake_succeed(&f->fakes[1]);
    loop_defer(f->loop, &after.task);
    fake_fanout_expect(f, RPC_OK);
    assert_text(string_text(&f->recorder.data), "reply");
    fake_fanout_free(f);
}

static void l2_many_endings_make_one_completion(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 3);
    call_set_deadline(&f->container->call, loop_after(f->loop, SECOND));
    refuse(&f->fakes[0]);
    loop_advance(f->loop, SECOND);
    cancel(f);
    cancel(f);
    assert_int_equal(f->recorder.completions, 0);
    fake_fanout_expect(f, RPC_DEADLINE_EXCEEDED);
    fake_fanout_free(f);
}

static void l2_members_complete_before_a_cancelled_container(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 3);
    fake_succeed(&f->fakes[1]);
    cancel(f);
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_int_equal(f->results + f->finishes, 0);
    fake_fanout_free(f);
}

static void l2_members_complete_before_an_early_finish(void **state) {
    struct fake_fanout *f = fake_fanout_launched(first, 3);
    fake_succeed(&f->fakes[1]);
    fake_fanout_expect(f, RPC_OK);
    assert_int_equal(f->results, 1);
    assert_int_equal(f->finishes, 1);
    fake_fanout_free(f);
}

static void l2_successes_in_one_turn_finish_once(void **state) {
    struct fake_fanout *f = fake_fanout_launched(first, 3);
    for (size_t i = 0; i < f->count; i++)
        fake_succeed(&f->fakes[i]);
    fake_fanout_expect(f, RPC_OK);
    assert_text(string_text(&f->recorder.data), "reply");
    fake_fanout_free(f);
}

static void l2_nothing_touches_the_container_after_its_completion(void **state) {
    struct fake_fanout *f = fake_fanout_launched(first, 2);
    call_set_deadline(&f->container->call, loop_after(f->loop, SECOND));
    call_set_deadline(f->fakes[1].call, loop_after(f->loop, SECOND));
    fake_succeed(&f->fakes[0]);
    fake_fanout_expect(f, RPC_OK);
    loop_advance(f->loop, 2 * SECOND);
    fake_fanout_expect(f, RPC_OK);
    fake_fanout_free(f);
}

static void l2_empty_container_completes_once_from_the_loop(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 0);
    assert_int_equal(f->recorder.completions, 0);
    fake_fanout_expect(f, RPC_OK);
    fake_fanout_free(f);
}

static void replies_pass_through_until_the_ending(void **state) {
    struct fake_fanout *f = fake_fanout_launched(partial, 2);
    call_deliver_head(f->fakes[1].call, &(struct headers){0});
    call_deliver_data(f->fakes[1].call, slice_of(TEXT("early")));
    cancel(f);
    call_deliver_data(f->fakes[1].call, slice_of(TEXT("late")));
    fake_fanout_expect(f, RPC_CANCELLED);
    assert_int_equal(f->recorder.heads, 1);
    assert_text(string_text(&f->recorder.data), "early");
    fake_fanout_free(f);
}

static void success_that_the_embedder_rejects_counts_as_a_failure(void **state) {
    struct fake_fanout *f = fake_fanout_launched(all, 2);
    f->rejected = 0;
    fake_succeed(&f->fakes[0]);
    fake_fanout_expect(f, RPC_DATA_LOSS);
    fake_fanout_free(f);
}

static void quorum_larger_than_the_container_fails(void **state) {
    struct fake_fanout *f =
        fake_fanout_launched((struct container_rules){.policy = POLICY_QUORUM, .quorum = 3}, 2);
    fake_succeed(&f->fakes[0]);
    fake_fanout_expect(f, RPC_FAILED_PRECONDITION);
    assert_text(status_message(&f->recorder.status), "a quorum of 3 is out of reach of 2 calls");
    fake_fanout_free(f);
}

static void l1_a_wide_container_starts_every_call_once_over_several_steps(void **state) {
    enum { WIDE = 1000 };
    for (int cancels = 0; cancels < 2; cancels++) {
        struct fake_fanout *f = fake_fanout_launched((struct container_rules){0}, WIDE);
        assert_in_range(f->container->started_count, 1, WIDE / 10);
        if (cancels)
            cancel(f);
        while (!cancels && f->container->started_count < WIDE)
            loop_turn(f->loop, false);
        for (size_t i = 0; !cancels && i < WIDE; i++) {
            assert_int_not_equal(f->fakes[i].call->state, CALL_NEW);
            call_end(f->fakes[i].call, (struct status){0});
        }
        fake_fanout_expect(f, cancels ? RPC_CANCELLED : RPC_OK);
        fake_fanout_free(f);
    }
}

/* Covers an outcome that is decided before the cutoff, and one that is decided after it. */
static void waiting_for_all_ends_before_the_deadline_once_the_outcome_is_known(void **state) {
    for (int is_late = 0; is_late < 2; is_late++) {
        struct container_rules rules = {.policy = POLICY_QUORUM, .wait_for_all = true};
        struct fake_fanout *f = fake_fanout_launched(rules, 3);
        struct request request = {.arrival_ns = loop_now(f->loop),
                                  .deadline_ns = loop_after(f->loop, SECOND)};
        container_set_cutoff(f->container, &request);
        call_end(f->fakes[0].call, (struct status){0});
        loop_advance(f->loop, is_late ? 990 * MILLISECOND : 0);
        loop_turn(f->loop, false);
        call_end(f->fakes[1].call, (struct status){0});
        loop_turn(f->loop, false);
        assert_int_equal(f->fakes[2].stops, is_late);
        loop_advance(f->loop, is_late ? 0 : 950 * MILLISECOND);
        fake_fanout_expect(f, RPC_OK);
        assert_int_equal(f->fakes[2].code, RPC_DEADLINE_EXCEEDED);
        fake_fanout_free(f);
    }
}

/* The model. It is written from the table of policies, and counts failures where the container
 * counts what is outstanding. */

enum { MAX_MEMBERS = 7, SEEDS = 500 };

struct model {
    struct container_rules rules;
    size_t count;
    bool has_stopped[MAX_MEMBERS];
    enum rpc_code codes[MAX_MEMBERS];
    size_t endings[MAX_MEMBERS]; /* The members that ended by themselves, in order. */
    size_t ending_count, completed;
    size_t successes, failures;
    enum rpc_code root;
    bool has_internal; /* The only failure here that is an answer from an endpoint. */
    bool has_ended, has_finished, has_completed;
    enum rpc_code code;
};

static size_t model_quorum(const struct model *model) {
    size_t majority = 1;
    while (2 * majority <= model->count)
        majority++;
    return model->rules.quorum ? model->rules.quorum : majority;
}

static bool model_is_ok(const struct model *model) {
    if (model->rules.policy == POLICY_TRY)
        return true;
    if (model->rules.policy == POLICY_ALL)
        return model->failures == 0;
    return model->successes >= (model->rules.policy == POLICY_QUORUM ? model_quorum(model) : 1);
}

static bool model_is_decided(const struct model *model) {
    switch (model->rules.policy) {
    case POLICY_ALL:
        return model->failures > 0;
    case POLICY_FIRST:
        return model->successes > 0;
    case POLICY_QUORUM:
        return model_is_ok(model) || model->failures > model->count - model_quorum(model);
    case POLICY_PARTIAL:
    case POLICY_TRY:
        break;
    }
    return false;
}

static void model_end_member(struct model *model, size_t index, enum rpc_code code) {
    if (model->has_stopped[index])
        return;
    model->has_stopped[index] = true;
    model->codes[index] = code;
    model->endings[model->ending_count++] = index;
}

static void model_cancel_the_rest(struct model *model) {
    for (size_t i = 0; i < model->count; i++) {
        if (!model->has_stopped[i])
            model->codes[i] = RPC_CANCELLED;
        model->has_stopped[i] = true;
    }
}

static void model_end(struct model *model, enum rpc_code code) {
    if (model->has_ended)
        return;
    model->has_ended = true;
    model->code = code;
    model_cancel_the_rest(model);
}

static void model_turn(struct model *model) {
    while (!model->has_ended && model->completed < model->ending_count) {
        enum rpc_code code = model->codes[model->endings[model->completed++]];
        model->successes += code == RPC_OK;
        model->failures += code != RPC_OK;
        model->has_internal |= code == RPC_INTERNAL;
        if (code != RPC_OK && (model->root == RPC_OK || model->root == RPC_CANCELLED))
            model->root = code;
    }
    bool is_over =
        model->completed == model->count || (!model->rules.wait_for_all && model_is_decided(model));
    if (is_over && !model->has_ended) {
        model->has_finished = true;
        if (model->has_internal && !model->successes)
            model->root = RPC_INTERNAL;
        model_end(model, model_is_ok(model) ? RPC_OK : model->root);
    }
    model->has_completed = model->has_ended;
}

static bool model_matches(const struct model *model, const struct fake_fanout *f) {
    for (size_t i = 0; i < model->count; i++)
        if (f->fakes[i].stops != model->has_stopped[i] || f->fakes[i].code != model->codes[i])
            return false;
    return f->results == model->completed && f->finishes == model->has_finished &&
           f->recorder.completions == model->has_completed &&
           (!model->has_completed || f->recorder.status.code == model->code);
}

static void take_random_step(struct model *model, struct fake_fanout *f, uint64_t *random) {
    static const enum rpc_code codes[] = {RPC_OK,        RPC_OK,          RPC_OK,      RPC_OK,
                                          RPC_CANCELLED, RPC_UNAVAILABLE, RPC_INTERNAL};
    uint32_t action = unit_random(random, 40);
    size_t index = unit_random(random, (uint32_t)model->count);
    struct call *member = f->fakes[index].call;
    if (action == 0) {
        cancel(f);
        model_end(model, RPC_CANCELLED);
    } else if (action == 1) {
        call_set_deadline(&f->container->call, loop_after(f->loop, SECOND));
        loop_advance(f->loop, SECOND);
        model_end(model, RPC_DEADLINE_EXCEEDED);
    } else if (action < 14 || !member) {
        loop_turn(f->loop, false);
        model_turn(model);
    } else if (action < 17) {
        call_set_deadline(member, loop_after(f->loop, SECOND));
        loop_advance(f->loop, SECOND);
        model_end_member(model, index, RPC_DEADLINE_EXCEEDED);
    } else {
        enum rpc_code code = codes[unit_random(random, LENGTH(codes))];
        call_end(member, status_new(code, "from member %zu", index));
        model_end_member(model, index, code);
    }
}

static enum rpc_code run_against_the_model(struct container_rules rules, unsigned seed) {
    uint64_t random = seed;
    uint32_t count = 1 + unit_random(&random, MAX_MEMBERS);
    if (rules.policy == POLICY_QUORUM)
        rules.quorum = unit_random(&random, count + 1);
    struct model model = {.rules = rules, .count = count};
    struct fake_fanout *f = fake_fanout_new(rules, count);
    for (size_t i = 0; i < count; i++) {
        if (unit_random(&random, 12) == 0) {
            f->fakes[i].on_start = refuse;
            model_end_member(&model, i, RPC_UNAVAILABLE);
        }
    }
    container_launch(f->container, count);
    for (unsigned step = 0; !model.has_completed; step++) {
        take_random_step(&model, f, &random);
        if (!model_matches(&model, f))
            fail_msg("policy %d, wait_for_all %d, seed %u: left the model at step %u",
                     (int)rules.policy, rules.wait_for_all, seed, step);
    }
    fake_fanout_expect(f, model.code);
    fake_fanout_free(f);
    return model.code;
}

static void random_orders_match_the_model_under_every_policy(void **state) {
    for (enum policy policy = POLICY_ALL; policy <= POLICY_TRY; policy++) {
        for (int waits = 0; waits < 2; waits++) {
            struct container_rules rules = {.policy = policy, .wait_for_all = waits};
            size_t seen[RPC_CODE_COUNT] = {0};
            for (unsigned seed = 0; seed < SEEDS; seed++)
                seen[run_against_the_model(rules, seed)]++;
            assert_true(seen[RPC_OK] && seen[RPC_CANCELLED] && seen[RPC_DEADLINE_EXCEEDED]);
            assert_int_equal(seen[RPC_UNAVAILABLE] != 0, policy != POLICY_TRY);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(l1_all_calls_are_created_before_any_starts),
        cmocka_unit_test(l1_a_wide_container_starts_every_call_once_over_several_steps),
        cmocka_unit_test(waiting_for_all_ends_before_the_deadline_once_the_outcome_is_known),
        cmocka_unit_test(l1_failure_to_create_a_call_starts_none),
        cmocka_unit_test(l1_cancel_before_the_launch_creates_no_call),
        cmocka_unit_test(l1_cancel_with_no_launch_completes),
        cmocka_unit_test(l1_cancel_from_inside_a_start_reaches_every_call),
        cmocka_unit_test(l1_call_that_fails_inside_its_start_does_not_disturb_the_launch),
        cmocka_unit_test(l1_cancel_after_the_launch_reaches_every_running_call),
        cmocka_unit_test(l1_cancel_just_before_the_last_completion_wins),
        cmocka_unit_test(l1_cancel_inside_the_last_completion_wins),
        cmocka_unit_test(l1_cancel_inside_on_finish_wins),
        cmocka_unit_test(l1_cancel_just_after_the_last_completion_is_harmless),
        cmocka_unit_test(l2_many_endings_make_one_completion),
        cmocka_unit_test(l2_members_complete_before_a_cancelled_container),
        cmocka_unit_test(l2_members_complete_before_an_early_finish),
        cmocka_unit_test(l2_successes_in_one_turn_finish_once),
        cmocka_unit_test(l2_nothing_touches_the_container_after_its_completion),
        cmocka_unit_test(l2_empty_container_completes_once_from_the_loop),
        cmocka_unit_test(replies_pass_through_until_the_ending),
        cmocka_unit_test(success_that_the_embedder_rejects_counts_as_a_failure),
        cmocka_unit_test(quorum_larger_than_the_container_fails),
        cmocka_unit_test(random_orders_match_the_model_under_every_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
