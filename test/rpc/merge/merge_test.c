#include "test/rpc/merge/fixture.h"

#define top(count, path, is_ascending)                                                \
    RULES(.field = TEXT("items"), BY({TEXT_INIT(path), is_ascending, MERGE_AS_TEXT}), \
          .default_limit = (count))

static void assert_merges(struct merge_rules rules, const char *const *replies, const char *json) {
    assert_merges_as("shop.Page", rules, replies, json);
}

static void assert_protobuf(struct merge_rules rules, const char *const *replies,
                            const char *json) {
    assert_merges_as("results.Reply", rules, replies, json);
}

static void assert_json(struct merge_rules rules, const char *const *replies, const char *json) {
    assert_merges_as(NULL, rules, replies, json);
}

static void assert_both(struct merge_rules rules, const char *const *replies, const char *json) {
    assert_protobuf(rules, replies, json);
    assert_json(rules, replies, json);
}

static void assert_both_fail(struct merge_rules rules, const char *const *replies,
                             enum rpc_code code, const char *message) {
    assert_status(merge("results.Reply", rules, replies), code, quoted(message));
    assert_status(merge(NULL, rules, replies), code, quoted(message));
}

static void the_best_entries_are_kept_and_the_rest_is_concatenated(void **state) {
    struct merge_rules rule = {
        .field = TEXT("items"),
        BY(DOWN("score")),
        .default_limit = 2,
        REDUCE(RULE(SUM, "total"), RULE(SUM, "bytesRead"), RULE(SUM, "seconds"))};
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

    struct merge_rules rule = {.default_limit = 3, .field = TEXT("row"), BY(DOWN("weight"))};
    assert_ok(merge("legacy.Record", rule, REPLIES("{'row':[{},{'weight':-6},{'weight':-4}]}")));
    assert_prints("legacy.Record", string_text(&fixture.wire),
                  "{'row':[{'weight':-4},{'weight':-6},{}]}");
}

static void ranking_equals_a_stable_sort(void **state) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        struct merge_rules rule = top(1 + unit_random(&seed, 70), "offset", trial % 2);
        struct string wires[3] = {0}, expected = {0};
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
            for (size_t i = 0; i < LENGTH(entries) && expected.length < 6 * rule.default_limit; i++)
                if (offsets[i] == (rule.by->is_ascending ? offset : -offset))
                    string_add(&expected, (struct text){entries[i], 6});
        assert_ok(merge_bytes("shop.Page", rule, replies, LENGTH(replies)));
        assert_true(text_equals(string_text(&fixture.wire), string_text(&expected)));
        for (size_t i = 0; i < LENGTH(wires); i++)
            string_fini(&wires[i]);
        string_fini(&expected);
    }
}

static void only_a_total_that_does_not_fit_is_an_overflow(void **state) {
    struct merge_rules rule = {REDUCE(RULE(SUM, "total"), RULE(SUM, "bytes_read"))};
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
    struct merge_rules rule = {
        .field = TEXT("items"), BY(DOWN("price")), .default_limit = 1, REDUCE(RULE(SUM, "total"))};
    /* The first reply sets its total twice, and replaces a price of 8 with is_free. */
    struct text replies[] = {TEXT("\x10\x09\x10\x01\x0a\x0b\x29\0\0\0\0\0\0\x20\x40\x30\x01"),
                             TEXT("\x10\x02\x0a\x09\x29\0\0\0\0\0\0\x00\x40"),
                             TEXT("\x0a\x01\x29")};
    assert_ok(merge_bytes("shop.Page", rule, replies, 2));
    assert_prints("shop.Page", string_text(&fixture.wire), "{'items':[{'price':2}],'total':3}");
    assert_status(merge_bytes("shop.Page", rule, replies, 3), RPC_INTERNAL,
                  "invalid shop.Item: the message is cut short");
}

static void nested_keys_break_ties_and_duplicates_keep_their_best(void **state) {
    assert_both(
        RULES(.field = TEXT("result.hits"), BY(DOWN("score"), UP("source.id")),
              .unique = TEXT("source.id"), .default_limit = 3),
        REPLIES(
            "{'result':{'hits':[{'source':{'id':'b'},'score':2},{'source':{'id':'c'},'score':1}]}}",
            "{}",
            "{'result':{'hits':[{'source':{'id':'c'},'score':3},{'source':{'id':'ab'},'score':2},{'"
            "source':{'id':'b'},'score':2}]}}"),
        "{'result':{'hits':[{'source':{'id':'c'},'score':3},{'source':{'id':'ab'},'score':2},{'"
        "source':{'id':'b'},'score':2}]}}");
}

static void entries_without_the_unique_field_are_all_kept(void **state) {
    assert_both(RULES(.field = TEXT("result.hits"), .unique = TEXT("group")),
                REPLIES("{'result':{'hits':[{'score':1},{'group':'0'}]}}",
                        "{'result':{'hits':[{'score':2,'group':'0'},{'score':3}]}}"),
                "{'result':{'hits':[{'score':1},{'group':'0'},{'score':3}]}}");
}

static void times_rank_to_the_nanosecond(void **state) {
    assert_protobuf(
        RULES(.field = TEXT("result.hits"), BY(DOWN("source.made")), .default_limit = 1),
        REPLIES("{'result':{'hits':[{},{'source':{'made':'9999-01-01T00:00:00.000000001Z'}}]}}",
                "{'result':{'hits':[{'source':{'made':'9999-01-01T00:00:00.000000002Z'}}]}}"),
        "{'result':{'hits':[{'source':{'made':'9999-01-01T00:00:00.000000002Z'}}]}}");
}

static void parallel_arrays_keep_their_positions(void **state) {
    struct merge_rules rules = {.field = TEXT("result.scores"),
                                WITH(TEXT_INIT("result.ids"), TEXT_INIT("result.names")),
                                BY(DOWN(".")),
                                .unique = TEXT("result.ids"),
                                .default_limit = 2};
    assert_both(rules,
                REPLIES("{'result':{'scores':[3,1],'ids':['7','8'],'names':['a','b']}}",
                        "{'result':{}}",
                        "{'result':{'scores':[2.5,2],'ids':['7','9'],'names':['c','d']}}"),
                "{'result':{'scores':[3,2],'ids':['7','9'],'names':['a','d']}}");
    const char *const uneven[] = {"{'result':{'scores':[1,2],'ids':['1'],'names':['a']}}",
                                  "{'result':{'scores':[1],'ids':['1']}}",
                                  "{'result':{'ids':['1'],'names':['a']}}"};
    for (size_t i = 0; i < LENGTH(uneven); i++)
        assert_both_fail(rules, REPLIES(uneven[i]), RPC_INTERNAL,
                         "the arrays of `field` and `with` differ in length");
}

static void a_batch_is_merged_position_by_position(void **state) {
    struct merge_rules rules = {.each = TEXT("batch"),
                                .field = TEXT("hits"),
                                BY(DOWN("score")),
                                .default_limit = 1,
                                REDUCE(RULE(SUM, "total"), RULE(MAX, "/low"))};
    assert_both(
        rules,
        REPLIES("{'batch':[{'hits':[{'score':1}],'total':'1'},{}],'low':5}",
                "{'batch':[{'hits':[{'score':2}],'total':'2'},{'hits':[{'score':3}]}],'low':4}"),
        "{'batch':[{'hits':[{'score':2}],'total':'3'},{'hits':[{'score':3}]}],'low':5}");
    assert_both_fail(rules, REPLIES("{'batch':[{},{},{}]}", "{'batch':[{}]}"), RPC_INTERNAL,
                     "the replies differ in how many entries '/batch' has");
    assert_both_fail(rules, REPLIES("{}", "{'batch':[{},{}]}"), RPC_INTERNAL,
                     "the replies differ in how many entries '/batch' has");
}

static void an_absent_field_is_zero_only_if_it_has_no_presence(void **state) {
    struct merge_rules rules = {REDUCE(RULE(MIN, "low"), RULE(MIN, "maybe"), RULE(ALL, "flag"),
                                       RULE(LAST, "tag"), RULE(MIN, "count"))};
    const char *const *replies =
        REPLIES("{'low':3,'maybe':3,'flag':true,'tag':'a','count':3}", "{}");
    assert_protobuf(rules, replies, "{'maybe':3,'count':3}");
    assert_json(rules, replies, "{'low':3,'maybe':3,'flag':true,'tag':'a','count':3}");
    assert_protobuf(RULES(REDUCE(RULE(MAX, "low"), RULE(ANY, "flag"))),
                    REPLIES("{'low':-3}", "{'flag':true}"), "{'flag':true}");
}

static void json_times_are_reduced_as_instants(void **state) {
    assert_both(
        RULES(REDUCE(RULE(MIN, "oldest"))),
        REPLIES("{'oldest':'2020-01-01T00:00:00.500Z'}", "{'oldest':'2020-01-01T00:00:00Z'}"),
        "{'oldest':'2020-01-01T00:00:00Z'}");
    assert_json(RULES(REDUCE(RULE(MAX, "t"))),
                REPLIES("{'t':'2020-01-01T09:00:00+02:00'}", "{'t':'2020-01-01T08:00:00+00:00'}"),
                "{'t':'2020-01-01T08:00:00+00:00'}");
    assert_status(
        merge(NULL, RULES(REDUCE(RULE(SUM, "t"))), REPLIES("{'t':'2020-01-01T00:00:00Z'}")),
        RPC_INTERNAL, "\"t\" is not a number");
}

static void times_wrappers_and_maps_are_reduced(void **state) {
    assert_protobuf(RULES(REDUCE(RULE(SUM, "took"), RULE(MIN, "oldest"), RULE(SUM, "count"))),
                    REPLIES("{'took':'1.700s','oldest':'2020-01-01T00:00:00.500Z','count':0}",
                            "{'took':'0.700s','oldest':'2020-01-01T00:00:01Z','count':2}"),
                    "{'took':'2.400s','oldest':'2020-01-01T00:00:00.500Z','count':2}");
    assert_both(RULES(REDUCE(RULE(SUM, "facets"))),
                REPLIES("{'facets':{'':'1','a':'1','b':'2'}}", "{'facets':{'':'0','b':'3'}}"),
                "{'facets':{'':'1','a':'1','b':'5'}}");
    assert_both(RULES(REDUCE(RULE(SUM, "years"))),
                REPLIES("{'years':{'-1':1,'0':1}}", "{'years':{'0':2,'7':3}}"),
                "{'years':{'-1':1,'0':3,'7':3}}");
}

static void last_takes_a_map_whole(void **state) {
    assert_both(RULES(REDUCE(RULE(LAST, "facets"))),
                REPLIES("{'facets':{'a':'1','b':'2'}}", "{'facets':{'b':'3','c':'4'}}"),
                "{'facets':{'b':'3','c':'4'}}");
}

static void a_number_that_no_rule_covers_is_refused(void **state) {
    const struct {
        const char *reply, *path;
    } cases[] = {{"{'low':1}", "low"},
                 {"{'result':{'total':1}}", "result.total"},
                 {"{'count':0}", "count"},
                 {"{'facets':{'a':1}}", "facets.a"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        char message[200];
        snprintf(message, sizeof message,
                 "several replies set the number '%s' and no merge rule covers it; list it under "
                 "sum, max, min or last, or set `others: last`",
                 cases[i].path);
        assert_both_fail(RULES(0), REPLIES(cases[i].reply, "{}", cases[i].reply),
                         RPC_FAILED_PRECONDITION, message);
    }
    assert_both(RULES(0), REPLIES("{'low':1,'tag':'a'}", "{'tag':'b'}"), "{'low':1,'tag':'b'}");
    assert_both(RULES(.keeps_last_of_others = true), REPLIES("{'low':1}", "{'low':2}", "{}"),
                "{'low':2}");
    assert_both(RULES(REDUCE(RULE(LAST, "result"))),
                REPLIES("{'result':{'total':'1','names':['a']}}", "{'result':{'total':'2'}}", "{}"),
                "{'result':{'total':'2'}}");
}

static void the_last_member_of_a_oneof_wins(void **state) {
    assert_protobuf(RULES(0), REPLIES("{'none':'a'}", "{'chosen':{}}"), "{'chosen':{}}");
    assert_protobuf(RULES(0), REPLIES("{'none':'a'}", "{'chosen':{}}", "{'none':'b'}"),
                    "{'none':'b'}");
}

static void json_values_keep_their_text(void **state) {
    assert_json(RULES(.field = TEXT("."), BY(UP("id")), .unique = TEXT("id")),
                REPLIES("\xef\xbb\xbf [ {'id': 9007199254740993, 'x':1.50}, {'id':1e2} ]\n", "null",
                        "[{'id':9007199254740992},{'i\\u0064':100.0},{'id':"
                        "340282366920938463463374607431768211455},"
                        "{'id':340282366920938463463374607431768211454},null]"),
                "[{'id':1e2},{'id':9007199254740992},{'id': 9007199254740993, "
                "'x':1.50},{'id':340282366920938463463374607431768211454},"
                "{'id':340282366920938463463374607431768211455},null]");
    assert_json(
        RULES(REDUCE(RULE(SUM, "a"), RULE(SUM, "b"), RULE(MAX, "c"), RULE(MIN, "d"))),
        REPLIES("{'a':9223372036854775806,'b':0.5,'c':'9','d':1.10,'e':null,'f':[1],'g':null}",
                "{'a':1,'b':1,'c':'10','d':2,'e':[2],'f':[]}"),
        "{'a':9223372036854775807,'b':1.5,'c':'10','d':1.10,'e':[2],'f':[1],'g':null}");
}

static void json_strings_rank_as_what_they_hold(void **state) {
    const struct {
        enum merge_text_form form;
        const char *sorted;
    } cases[] = {{MERGE_AS_TEXT, "['10','9','\\ud83d']"},
                 {MERGE_AS_NUMBER, "['9','10','9007199254740992','9007199254740993']"},
                 {MERGE_AS_TIME,
                  "['2020-01-01T01:00:00+02:00','2020-01-01T00:00:00Z','2020-01-01T00:00:00.5Z']"},
                 {MERGE_AS_BYTES, "['','AA==','0A==','+A==']"}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct merge_rules rules = {.field = TEXT("."), BY({TEXT_INIT("."), false, cases[i].form})};
        assert_ok(merge(NULL, rules, REPLIES(cases[i].sorted)));
        char reversed[200];
        snprintf(reversed, sizeof reversed, "%s", fixture.wire.data);
        assert_string_not_equal(reversed, quoted(cases[i].sorted));
        assert_json(RULES(.field = TEXT("."), BY({TEXT_INIT("."), true, cases[i].form})),
                    REPLIES(reversed), cases[i].sorted);
    }
}

static void json_of_the_wrong_shape_is_malformed(void **state) {
    struct merge_rules rules = {
        .field = TEXT("r.hits"), BY(DOWN("score")), REDUCE(RULE(SUM, "n"), RULE(ANY, "b"))};
    const char *const cases[][2] = {
        {"<html>", "invalid JSON: expected a value, got \x27<\x27"},
        {"", "invalid JSON: expected a value, got the end of the input"},
        {"{} {}", "invalid JSON: expected the end, got an object"},
        {"[]", "expected an object, got []"},
        {"{'r':1}", "\"r\" is not an object"},
        {"{'r':{'hits':{}}}", "\"hits\" is not an array"},
        {"{'r':{'hits':[7]}}", "expected an object, got 7"},
        {"{'r':{'hits':[{'score':[]}]}}", "\"score\" is an object or an array, and not one value"},
        {"{'n':'many'}", "\"n\" is not a number"},
        {"{'b':1}", "\"b\" is not true or false"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_status(merge(NULL, rules, REPLIES(cases[i][0])), RPC_INTERNAL, cases[i][1]);
    assert_status(merge(NULL, rules, REPLIES("{'x':{'a':'b'}}", "{'x':[]}")), RPC_INTERNAL,
                  "\"x\" has different types in different replies");
}

static void a_wrong_name_is_refused_with_the_candidates(void **state) {
    const struct {
        const char *type;
        struct merge_rules rule;
        const char *message;
    } cases[] = {
        {"shop.Page", top(1, "scor", false),
         "by: shop.Item has no field 'scor'; choose from: name, score, offset, serial, price, "
         "is_free"},
        {"results.Reply",
         {.field = TEXT("result.hits"), BY(UP("source"))},
         "by: 'source' of results.Hit is not a singular number, string, bytes, enum or bool; "
         "choose from: source.id, source.made, score, group, key"},
        {"shop.Page",
         {.field = TEXT("counts")},
         "field: 'counts' of shop.Page is not a repeated message; choose from: items"},
        {"results.Reply",
         {.field = TEXT("hits")},
         "field: results.Reply has no field 'hits'; choose from: result.hits, batch, chosen.hits"},
        {"shop.Query", top(1, "score", false),
         "field: shop.Query has no field 'items'; none of its fields is a repeated message"},
        {"shop.Page",
         {REDUCE(RULE(SUM, "totl"))},
         "sum: shop.Page has no field 'totl'; choose from: total, bytes_read, seconds, counts"},
        {"shop.Page",
         {REDUCE(RULE(SUM, "bytes_read"), RULE(SUM, "bytesRead"))},
         "sum: 'bytesRead' overlaps the field of another rule, or shares a oneof with it"},
        {NULL,
         {REDUCE(RULE(SUM, "a.b"), RULE(LAST, "a"))},
         "last: 'a' overlaps the field of another rule, or shares a oneof with it"},
        {NULL,
         {REDUCE(RULE(LAST, "a"), RULE(SUM, "a.b"))},
         "sum: 'a.b' overlaps the field of another rule, or shares a oneof with it"},
        {"results.Reply",
         {REDUCE(RULE(ANY, "batch.total"))},
         "any: 'batch' of results.Reply is not a singular message; choose from: flag"},
        {"results.Reply",
         {.field = TEXT("result.scores"),
          WITH(TEXT_INIT("result.ids")),
          .unique = TEXT("result.names")},
         "unique: 'result.names' is neither `field` nor listed under `with`"},
        {"results.Reply",
         {.limit_from = TEXT("text")},
         "top_k.from: 'text' of results.Request is not a singular integer; choose from: limit, "
         "offset, page.size, page.skip"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct merge_plan *plan;
        assert_invalid(make_plan(cases[i].type, cases[i].rule, &plan), quoted(cases[i].message));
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
        cmocka_unit_test(nested_keys_break_ties_and_duplicates_keep_their_best),
        cmocka_unit_test(entries_without_the_unique_field_are_all_kept),
        cmocka_unit_test(times_rank_to_the_nanosecond),
        cmocka_unit_test(parallel_arrays_keep_their_positions),
        cmocka_unit_test(a_batch_is_merged_position_by_position),
        cmocka_unit_test(an_absent_field_is_zero_only_if_it_has_no_presence),
        cmocka_unit_test(json_times_are_reduced_as_instants),
        cmocka_unit_test(times_wrappers_and_maps_are_reduced),
        cmocka_unit_test(last_takes_a_map_whole),
        cmocka_unit_test(a_number_that_no_rule_covers_is_refused),
        cmocka_unit_test(the_last_member_of_a_oneof_wins),
        cmocka_unit_test(json_values_keep_their_text),
        cmocka_unit_test(json_strings_rank_as_what_they_hold),
        cmocka_unit_test(json_of_the_wrong_shape_is_malformed),
        cmocka_unit_test(a_wrong_name_is_refused_with_the_candidates),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
