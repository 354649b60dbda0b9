#include "rpc/protobuf/merge.h"

#include "test/rpc/protobuf/fixture.h"

/* Merges replies that are given as JSON, up to a NULL. The result is in fixture.wire. */
static struct status merge(const char *type, struct merge_rule rule, const char *const *jsons) {
    struct merge_plan plan;
    struct string wires[4] = {0};
    struct text replies[LENGTH(wires)];
    size_t count = 0;
    assert_ok(merge_plan_init(&plan, type_named(type), &rule));
    for (; jsons[count]; count++) {
        assert_ok(from_json(type, quoted(jsons[count])));
        string_add(&wires[count], string_text(&fixture.wire));
        replies[count] = string_text(&wires[count]);
    }
    output_rewind(&fixture.wire, 0);
    struct status status = merge_apply(&plan, replies, count, &fixture.wire);
    for (size_t i = 0; i < count; i++)
        string_fini(&wires[i]);
    return status;
}

#define REPLIES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void assert_merges(struct merge_rule rule, const char *const *replies, const char *json) {
    assert_ok(merge("shop.Page", rule, replies));
    assert_prints("shop.Page", string_text(&fixture.wire), json);
}

static struct merge_rule top(size_t count, const char *by, bool is_ascending) {
    return (struct merge_rule){count, TEXT("items"), text_of(by), .is_ascending = is_ascending};
}

static struct merge_rule sum_of(const struct text *names, size_t count) {
    return (struct merge_rule){.sums = names, .sum_count = count};
}

static void the_best_entries_are_kept_and_the_rest_is_concatenated(void **state) {
    struct merge_rule rule = top(2, "score", false);
    rule.sums = (struct text[]){TEXT("total"), TEXT("bytesRead"), TEXT("seconds")};
    rule.sum_count = 3;
    assert_merges(rule,
                  REPLIES("{'items':[{'score':1},{'score':3}],'total':5,'seconds':0.5,'shard':'a',"
                          "'warnings':['x']}",
                          "{}",
                          "{'items':[{'score':2}],'total':-7,'seconds':1,'shard':'b',"
                          "'warnings':['y']}"),
                  "{'items':[{'score':3},{'score':2}],'total':-2,'seconds':1.5,'shard':'b',"
                  "'warnings':['x','y']}");
}

static void nan_is_last_in_either_order_and_zeros_tie(void **state) {
    const char *const *replies =
        REPLIES("{'items':[{'score':'NaN'},{'score':-0.0},{'score':'Infinity'}]}",
                "{'items':[{},{'score':'-Infinity'}]}");
    assert_merges(top(9, "score", false), replies,
                  "{'items':[{'score':'Infinity'},{'score':-0.0},{},{'score':'-Infinity'},"
                  "{'score':'NaN'}]}");
    assert_merges(top(SIZE_MAX, "score", true), replies,
                  "{'items':[{'score':'-Infinity'},{'score':-0.0},{},{'score':'Infinity'},"
                  "{'score':'NaN'}]}");
}

static void integers_rank_exactly(void **state) {
    assert_merges(top(1, "serial", false),
                  REPLIES("{'items':[{'serial':1},{'serial':'18446744073709551614'}]}",
                          "{'items':[{'serial':'18446744073709551615'}]}"),
                  "{'items':[{'serial':'18446744073709551615'}]}");
}

static void an_unset_key_is_last_in_either_order(void **state) {
    const char *const *replies = REPLIES("{'items':[{'name':'a'},{'price':2},{'isFree':true}]}",
                                         "{'items':[{'price':-1},{'price':0}]}");
    assert_merges(top(4, "price", true), replies,
                  "{'items':[{'price':-1},{'price':0},{'price':2},{'name':'a'}]}");
    assert_merges(top(4, "price", false), replies,
                  "{'items':[{'price':2},{'price':0},{'price':-1},{'name':'a'}]}");

    struct merge_rule rule = {.top_k = 3, .field = TEXT("row"), .by = TEXT("weight")};
    assert_ok(merge("legacy.Record", rule, REPLIES("{'row':[{},{'weight':-6},{'weight':-4}]}")));
    assert_prints("legacy.Record", string_text(&fixture.wire),
                  "{'row':[{'weight':-4},{'weight':-6},{}]}");
}

static void ranking_equals_a_stable_sort(void **state) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        struct merge_plan plan;
        struct merge_rule rule = top(1 + unit_random(&seed, 70), "offset", trial % 2);
        assert_ok(merge_plan_init(&plan, type_named("shop.Page"), &rule));
        struct string wires[3] = {0}, expected = {0}, merged = {0};
        struct text replies[LENGTH(wires)];
        char entries[LENGTH(wires) * 60][6];
        int offsets[LENGTH(entries)];
        for (size_t i = 0; i < LENGTH(entries); i++) {
            int zigzag = (int)unit_random(&seed, 21);
            offsets[i] = zigzag % 2 ? -(zigzag + 1) / 2 : zigzag / 2;
            /* `serial` holds the entry's position, which tells equal entries apart. */
            memcpy(entries[i], (char[]){0x0a, 4, 0x18, (char)zigzag, 0x20, (char)(i % 128)}, 6);
            string_add(&wires[i / 60], (struct text){entries[i], 6});
            replies[i / 60] = string_text(&wires[i / 60]);
        }
        for (int offset = -10; offset <= 10; offset++)
            for (size_t i = 0; i < LENGTH(entries) && expected.length < 6 * rule.top_k; i++)
                if (offsets[i] == (rule.is_ascending ? offset : -offset))
                    string_add(&expected, (struct text){entries[i], 6});
        assert_ok(merge_apply(&plan, replies, LENGTH(replies), &merged));
        assert_true(text_equals(string_text(&merged), string_text(&expected)));
        for (size_t i = 0; i < LENGTH(wires); i++)
            string_fini(&wires[i]);
        string_fini(&expected);
        string_fini(&merged);
    }
}

static void only_a_total_that_does_not_fit_is_an_overflow(void **state) {
    struct merge_rule rule = sum_of((struct text[]){TEXT("total"), TEXT("bytes_read")}, 2);
    assert_merges(rule, REPLIES("{'total':2147483647}", "{'total':1}", "{'total':-1}"),
                  "{'total':2147483647}");
    assert_status(merge("shop.Page", rule, REPLIES("{'total':-2147483648}", "{'total':-1}")),
                  RPC_OUT_OF_RANGE, "the sum of \"total\" is out of range for int32");
    assert_status(
        merge("shop.Page", rule,
              REPLIES("{'bytesRead':'18446744073709551615','shard':'a'}", "{'bytesRead':1}")),
        RPC_OUT_OF_RANGE, "the sum of \"bytes_read\" is out of range for uint64");
    assert_int_equal(fixture.wire.length, 0);
}

static void each_reply_is_read_as_a_parser_would(void **state) {
    struct merge_plan plan;
    struct merge_rule rule = top(1, "price", false);
    rule.sums = &TEXT("total");
    rule.sum_count = 1;
    assert_ok(merge_plan_init(&plan, type_named("shop.Page"), &rule));
    /* The first reply sets its total twice, and replaces a price of 8 with is_free. */
    struct text replies[] = {TEXT("\x10\x09\x10\x01\x0a\x0b\x29\0\0\0\0\0\0\x20\x40\x30\x01"),
                             TEXT("\x10\x02\x0a\x09\x29\0\0\0\0\0\0\x00\x40"),
                             TEXT("\x0a\x01\x29")};
    output_rewind(&fixture.wire, 0);
    assert_ok(merge_apply(&plan, replies, 2, &fixture.wire));
    assert_prints("shop.Page", string_text(&fixture.wire), "{'items':[{'price':2}],'total':3}");
    assert_status(merge_apply(&plan, replies, 3, &fixture.wire), RPC_INTERNAL,
                  "reply 3 of 3 is not a valid shop.Page: the message is cut short");
}

static void a_wrong_name_is_refused_with_the_candidates(void **state) {
    const struct {
        const char *type;
        struct merge_rule rule;
        const char *message;
    } cases[] = {
        {"shop.Page", top(1, "scor", false),
         "by: shop.Item has no field 'scor'; choose from: score, offset, serial, price"},
        {"shop.Page", top(1, "name", false),
         "by: 'name' of shop.Item is not a singular number; choose from: score, offset, serial, "
         "price"},
        {"shop.Page",
         {.top_k = 1, .field = TEXT("counts")},
         "field: 'counts' of shop.Page is not a repeated message; choose from: items"},
        {"shop.Query", top(1, "score", false),
         "field: shop.Query has no field 'items'; none of its fields is a repeated message"},
        {"shop.Page", sum_of(&TEXT("totl"), 1),
         "sum: shop.Page has no field 'totl'; choose from: total, bytes_read, seconds"},
        {"shop.Page", sum_of((struct text[]){TEXT("bytes_read"), TEXT("bytesRead")}, 2),
         "sum: 'bytes_read' and 'bytesRead' are the same field, or share a oneof"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct merge_plan plan;
        assert_invalid(merge_plan_init(&plan, type_named(cases[i].type), &cases[i].rule),
                       quoted(cases[i].message));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_entries_are_kept_and_the_rest_is_concatenated),
        cmocka_unit_test(nan_is_last_in_either_order_and_zeros_tie),
        cmocka_unit_test(integers_rank_exactly),
        cmocka_unit_test(an_unset_key_is_last_in_either_order),
        cmocka_unit_test(ranking_equals_a_stable_sort),
        cmocka_unit_test(only_a_total_that_does_not_fit_is_an_overflow),
        cmocka_unit_test(each_reply_is_read_as_a_parser_would),
        cmocka_unit_test(a_wrong_name_is_refused_with_the_candidates),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
