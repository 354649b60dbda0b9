/* Ways to write merge rules, and to apply them to replies that are given as JSON. */
#pragma once

#include "rpc/merge/paging.h"
#include "test/rpc/protobuf/fixture.h"

enum { MESSAGE_SIZE = 1 << 20 };

#define REPLIES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define RULES(...) ((struct merge_rules){__VA_ARGS__})
#define LIST(name, count, type, ...) \
    .name = (const type[]){__VA_ARGS__}, .count = sizeof((const type[]){__VA_ARGS__}) / sizeof(type)
#define BY(...) LIST(by, by_count, struct merge_sort_key, __VA_ARGS__)
#define WITH(...) LIST(with, with_count, struct text, __VA_ARGS__)
#define REDUCE(...) LIST(reducers, reducer_count, struct merge_reducer, __VA_ARGS__)
#define UP(path) \
    { TEXT_INIT(path), true, MERGE_AS_TEXT }
#define DOWN(path) \
    { TEXT_INIT(path), false, MERGE_AS_TEXT }
#define RULE(action, path) \
    { MERGE_##action, TEXT_INIT(path) }

/* With no `type`, the plan is for JSON. */
static inline struct status make_plan(const char *type, struct merge_rules rules,
                                      struct merge_plan **plan) {
    struct proto_method method = {.input = type_named("results.Request"),
                                  .output = type ? type_named(type) : NULL};
    return merge_plan_new(&rules, type ? &method : NULL, NULL, plan);
}

/* The result is in fixture.wire. */
static inline struct status merge_bytes(const char *type, struct merge_rules rules,
                                        const struct text *replies, size_t count) {
    struct merge_plan *plan;
    assert_ok(make_plan(type, rules, &plan));
    output_rewind(&fixture.wire, 0);
    struct status status =
        merge_apply(plan, merge_default_page(plan), replies, count, MESSAGE_SIZE, &fixture.wire);
    merge_plan_release(plan);
    return status;
}

/* With a `type`, the replies are converted to it first. */
static inline struct status merge(const char *type, struct merge_rules rules,
                                  const char *const *jsons) {
    struct string documents[4] = {0};
    struct text replies[LENGTH(documents)] = {0};
    size_t count = 0;
    for (; jsons[count]; count++) {
        if (type)
            assert_ok(from_json(type, quoted(jsons[count])));
        string_add(&documents[count],
                   type ? string_text(&fixture.wire) : text_of(quoted(jsons[count])));
        replies[count] = string_text(&documents[count]);
    }
    struct status status = merge_bytes(type, rules, replies, count);
    for (size_t i = 0; i < count; i++)
        string_fini(&documents[i]);
    return status;
}

static inline void assert_merges_as(const char *type, struct merge_rules rules,
                                    const char *const *replies, const char *json) {
    assert_ok(merge(type, rules, replies));
    if (type)
        assert_prints(type, string_text(&fixture.wire), json);
    else
        assert_text(string_text(&fixture.wire), quoted(json));
}
