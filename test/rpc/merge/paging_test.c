#include "test/rpc/merge/fixture.h"

static const struct merge_rules flat = {.limit_from = TEXT_INIT("limit"),
                                        .offset_from = TEXT_INIT("offset"),
                                        .default_limit = 10,
                                        .max_end = 100};
static const struct merge_rules nested = {
    .limit_from = TEXT_INIT("page.size"), .offset_from = TEXT_INIT("page.skip"), .max_end = 100};

static struct paged_request paged;

/* With `is_protobuf`, the body is converted from JSON first. `body` may be NULL. */
static struct status read_page(bool is_protobuf, struct merge_rules rules, const char *body,
                               const char *query) {
    struct merge_plan *plan;
    assert_ok(make_plan(is_protobuf ? "results.Reply" : NULL, rules, &plan));
    string_fini(&paged.new_body);
    string_fini(&paged.new_query);
    paged = (struct paged_request){.body = body ? text_of(quoted(body)) : (struct text){0},
                                   .query = text_of(query)};
    if (is_protobuf) {
        assert_ok(from_json("results.Request", paged.body.data));
        paged.body = string_text(&fixture.wire);
    }
    struct status status = merge_read_page(plan, MESSAGE_SIZE, &paged);
    merge_plan_release(plan);
    return status;
}

static void assert_page(size_t offset, size_t end, const char *body, const char *query) {
    assert_int_equal(paged.page.offset, offset);
    assert_int_equal(paged.page.end, end);
    assert_text(string_text(&paged.new_body), quoted(body));
    assert_text(string_text(&paged.new_query), query);
}

static void a_shard_is_asked_for_everything_up_to_the_end_of_the_page(void **state) {
    assert_ok(read_page(true, flat, "{'text':'a','limit':3,'offset':6,'vector':[1,2]}", ""));
    assert_prints("results.Request", string_text(&paged.new_body),
                  "{'text':'a','limit':9,'vector':[1,2]}");
    assert_ok(read_page(true, flat, "{}", ""));
    assert_prints("results.Request", string_text(&paged.new_body), "{'limit':10}");
    assert_ok(read_page(true, nested, "{'page':{'skip':'30'}}", ""));
    assert_prints("results.Request", string_text(&paged.new_body),
                  "{'page':{'size':100,'skip':'0'}}");
    assert_int_equal(paged.page.offset, 30);
}

static void json_fields_come_from_the_body_or_else_the_query(void **state) {
    assert_ok(read_page(false, flat, "{'q':1.50,'offset':'4','limit':null}", "a=b"));
    assert_page(4, 14, "{'q':1.50,'offset':0,'limit':14}", "");
    assert_ok(read_page(false, flat, NULL, "offset=5&q=%26&limits=1&%6cimit=%32"));
    assert_page(5, 7, "", "q=%26&limits=1&limit=7&offset=0");
    assert_ok(read_page(false, flat, "{'q':1}", "offset=5"));
    assert_page(5, 15, "", "limit=15&offset=0");
    assert_ok(read_page(false, flat, "{'limit':1}", "limit=2&offset=5"));
    assert_page(5, 6, "{'limit':6}", "limit=6&offset=0");
    assert_ok(read_page(false, flat, NULL, "limi%74x=3"));
    assert_page(0, 10, "", "limi%74x=3&limit=10");
    assert_ok(read_page(false, nested, "{'page':{'skip':2,'size':2,'x':[1]}}", ""));
    assert_page(2, 4, "{'page':{'skip':0,'size':4,'x':[1]}}", "");
}

static void a_bad_value_is_refused(void **state) {
    for (int is_protobuf = 0; is_protobuf < 2; is_protobuf++) {
        assert_invalid(read_page(is_protobuf, flat, "{'offset':-1}", ""),
                       "\"offset\" must be a whole number that is not negative");
        assert_invalid(read_page(is_protobuf, flat, "{'offset':91}", ""),
                       "a page of 10 entries at offset 91 ends past 100 (merge.top_k.max)");
        assert_invalid(read_page(is_protobuf, nested, "{'page':{'skip':100}}", ""),
                       "a page of 1 entries at offset 100 ends past 100 (merge.top_k.max)");
        assert_ok(read_page(is_protobuf, flat, "{'offset':90}", ""));
    }
    const char *whole = "\"limit\" must be a whole number that is not negative";
    assert_invalid(read_page(false, flat, "{'limit':1.5}", ""), whole);
    assert_invalid(read_page(false, flat, "{'limit':true}", ""), whole);
    assert_invalid(read_page(false, flat, NULL, "limit=ten"), whole);
    assert_invalid(read_page(false, flat, NULL, "limit=1&limit=2"),
                   "the query has \"limit\" twice");
    assert_invalid(
        read_page(false, flat, "{'limit':18446744073709551615,'offset':2}", ""),
        "a page of 18446744073709551615 entries at offset 2 ends past 100 (merge.top_k.max)");
    assert_invalid(read_page(false, nested, "{'page':1}", ""),
                   "the request is malformed: \"page\" is not an object");
    assert_invalid(read_page(false, flat, "{", ""),
                   "the request is malformed: invalid JSON: expected a name in double quotes, got "
                   "the end of the input");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shard_is_asked_for_everything_up_to_the_end_of_the_page),
        cmocka_unit_test(json_fields_come_from_the_body_or_else_the_query),
        cmocka_unit_test(a_bad_value_is_refused),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
