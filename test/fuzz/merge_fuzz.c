/* Fuzzes merging and paging, and with them the merge's JSON reader. The input is a byte that
 * chooses the rules, and then two documents with a "|" between them. They are tried as JSON and as
 * protobuf, as replies and as a request with its query. */
#include "rpc/merge/conflict_scan.h"
#include "rpc/merge/paging.h"
#include "rpc/protobuf/json.h"
#include "test/fuzz/support/fuzz.h"

enum { MESSAGE_SIZE = 1 << 20 };

static const struct merge_sort_key by_score[] = {{TEXT_INIT("score"), false, MERGE_AS_NUMBER},
                                                 {TEXT_INIT("source.made"), true, MERGE_AS_TIME}},
                                   by_itself[] = {{TEXT_INIT("."), true, MERGE_AS_BYTES}};
static const struct text parallel[] = {TEXT_INIT("result.ids"), TEXT_INIT("result.names")};
static const struct merge_reducer reducers[] = {
    {MERGE_SUM, TEXT_INIT("/result.total")}, {MERGE_SUM, TEXT_INIT("/took")},
    {MERGE_SUM, TEXT_INIT("/facets")},       {MERGE_MIN, TEXT_INIT("/low")},
    {MERGE_MAX, TEXT_INIT("/count")},        {MERGE_MIN, TEXT_INIT("/oldest")},
    {MERGE_ALL, TEXT_INIT("/flag")},         {MERGE_LAST, TEXT_INIT("/tag")}};

void fuzz_set_up(void) {}

static struct merge_plan *choose_plan(uint8_t choice, bool is_protobuf) {
    static const struct merge_rules rankings[] = {
        {.keeps_last_of_others = false},
        {.field = TEXT_INIT("result.hits"),
         .by = by_score,
         .by_count = 2,
         .unique = TEXT_INIT("source.id")},
        {.field = TEXT_INIT("result.scores"),
         .by = by_itself,
         .by_count = 1,
         .with = parallel,
         .with_count = 2,
         .unique = TEXT_INIT("result.ids")},
        {.each = TEXT_INIT("batch"), .field = TEXT_INIT("hits"), .by = by_score, .by_count = 1}};
    struct merge_rules rules = rankings[choice & 3];
    rules.reducers = reducers;
    rules.reducer_count = choice & 4 ? LENGTH(reducers) : 0;
    rules.keeps_last_of_others = choice & 8;
    rules.default_limit = 1 + (choice >> 4 & 3);
    rules.max_end = 50;
    rules.limit_from = choice & 64 ? TEXT("limit") : TEXT("page.size");
    rules.offset_from = choice & 64 ? TEXT("offset") : TEXT("page.skip");
    struct proto_method method = {.input = proto_pool_message(fuzz_pool(), TEXT("results.Request")),
                                  .output = proto_pool_message(fuzz_pool(), TEXT("results.Reply"))};
    struct merge_plan *plan;
    CHECK(merge_plan_new(&rules, is_protobuf ? &method : NULL, NULL, &plan).code == RPC_OK);
    return plan;
}

static bool merge(const struct merge_plan *plan, const struct text *replies, size_t count,
                  struct string *out) {
    struct status status =
        merge_apply(plan, merge_default_page(plan), replies, count, MESSAGE_SIZE, out);
    bool is_about_several =
        count > 1 && (status.code == RPC_OUT_OF_RANGE || status.code == RPC_FAILED_PRECONDITION);
    return fuzz_succeeded(status, is_about_several ? status.code : RPC_INTERNAL);
}

/* The mapping's own parser is the judge of what is JSON, except that it accepts a blank body. */
static bool is_json(struct text text) {
    struct string wire = {0};
    const struct proto_message *type =
        proto_pool_message(fuzz_pool(), TEXT("google.protobuf.Value"));
    bool is_valid = fuzz_succeeded(protobuf_from_json(type, text, (struct json_options){0}, &wire),
                                   RPC_INVALID_ARGUMENT);
    is_valid &= wire.length > 0;
    string_fini(&wire);
    return is_valid;
}

/* Each reply is trimmed as it arrives, and a gateway above merges the result again. */
static void check_replies(const struct merge_plan *plan, const struct text documents[2]) {
    struct string trimmed[2] = {0}, merged = {0}, again = {0};
    bool are_valid = true;
    for (size_t i = 0; i < 2; i++) {
        bool is_valid = merge(plan, &documents[i], 1, &trimmed[i]);
        if (!plan->type && merge_plan_keeps_everything(plan) && is_json(documents[i]))
            CHECK(is_valid);
        are_valid &= is_valid;
    }
    if (are_valid &&
        merge(plan, (struct text[]){string_text(&trimmed[0]), string_text(&trimmed[1])}, 2,
              &merged)) {
        struct text result = string_text(&merged);
        CHECK(merge(plan, &result, 1, &again));
        if (!plan->type)
            CHECK_SAME(result, string_text(&again));
    }
    string_fini(&trimmed[0]);
    string_fini(&trimmed[1]);
    string_fini(&merged);
    string_fini(&again);
}

/* A gateway below must find that the rewritten request asks for all entries up to the page's end.
 */
static void check_request(const struct merge_plan *plan, struct text body, struct text query) {
    struct paged_request outer = {.body = body, .query = query}, inner = outer;
    if (fuzz_succeeded(merge_read_page(plan, MESSAGE_SIZE, &outer), RPC_INVALID_ARGUMENT)) {
        CHECK(outer.page.offset < outer.page.end && outer.page.end <= plan->max_end);
        inner.body = outer.new_body.length ? string_text(&outer.new_body) : body;
        inner.query = outer.new_query.length ? string_text(&outer.new_query) : query;
        CHECK(merge_read_page(plan, MESSAGE_SIZE, &inner).code == RPC_OK);
        CHECK(inner.page.offset == 0 && inner.page.end == outer.page.end);
    }
    string_fini(&outer.new_body);
    string_fini(&outer.new_query);
    string_fini(&inner.new_body);
    string_fini(&inner.new_query);
}

void fuzz_one(struct text input) {
    uint8_t choice = fuzz_take_byte(&input);
    const char *split = input.length ? memchr(input.data, '|', input.length) : NULL;
    size_t length = split ? (size_t)(split - input.data) : input.length;
    struct text documents[] = {fuzz_isolate((struct text){input.data, length}),
                               fuzz_isolate(text_after(input, split ? length + 1 : 0))};
    for (int is_protobuf = 0; is_protobuf < 2; is_protobuf++) {
        struct merge_plan *plan = choose_plan(choice, is_protobuf);
        check_replies(plan, documents);
        check_request(plan, documents[0], is_protobuf ? TEXT("") : documents[1]);
        if (!is_protobuf)
            check_request(plan, (struct text){0}, documents[0]);
        merge_plan_release(plan);
    }
    conflict_scan_add(&(struct conflict_scan){0}, documents[0]);
    fuzz_release(documents[0]);
    fuzz_release(documents[1]);
}
