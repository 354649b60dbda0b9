/* Fuzzes reading the wire format, printing it as JSON, and merging replies. The input is a byte
 * that chooses the type, a byte that chooses the merge, and then the message. */
#include "rpc/protobuf/merge.h"
#include "test/fuzz/support/mapping.h"

enum { PAGE_ITEMS = 1 };

void fuzz_set_up(void) {}

/* Writes each field again, in its shortest form. False if the message is malformed. */
static bool rewrite(struct text message, struct string *out) {
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.type == WIRE_BYTES) {
            size_t mark = wire_begin(out, field.number);
            string_add(out, field.bytes);
            wire_end(out, mark);
            continue;
        }
        wire_write_tag(out, field.number, field.type);
        if (field.type == WIRE_GROUP) {
            string_add(out, field.bytes);
            wire_write_tag(out, field.number, WIRE_GROUP_END);
        } else {
            wire_write_value(out, field.type, field.value);
        }
    }
    return !reader.error;
}

/* The rewritten message goes through wire_next_general, to cross-check the inline fast path. */
static bool check_fields(struct text message) {
    struct string copy = {0};
    bool is_valid = rewrite(message, &copy);
    CHECK(copy.length <= message.length);
    struct wire_reader original = {.rest = message}, rewritten = {.rest = string_text(&copy)};
    for (struct wire_field a, b; wire_next(&original, &a);) {
        CHECK(rewritten.rest.length && wire_next_general(&rewritten, &b));
        CHECK(a.number == b.number && a.type == b.type && a.value == b.value);
        CHECK(text_equals(a.bytes, b.bytes));
    }
    CHECK(rewritten.rest.length == 0);
    string_fini(&copy);
    return is_valid;
}

static size_t count_items(struct text page) {
    size_t count = 0;
    struct wire_reader reader = {.rest = page};
    for (struct wire_field field; wire_next(&reader, &field);)
        count += field.number == PAGE_ITEMS && field.type == WIRE_BYTES;
    CHECK(!reader.error);
    return count;
}

static struct merge_plan choose_plan(uint8_t choice) {
    static const struct text keys[] = {TEXT_INIT("score"), TEXT_INIT("offset"), TEXT_INIT("serial"),
                                       TEXT_INIT("price")};
    static const struct text sums[] = {TEXT_INIT("total"), TEXT_INIT("bytes_read"),
                                       TEXT_INIT("seconds")};
    struct merge_rule rule = {.top_k = 1 + (choice & 7),
                              .field = TEXT("items"),
                              .by = keys[choice >> 3 & 3],
                              .is_ascending = choice >> 5 & 1,
                              .sums = sums,
                              .sum_count = choice >> 6};
    struct merge_plan plan;
    const struct proto_message *page = proto_pool_message(fuzz_pool(), TEXT("shop.Page"));
    CHECK(merge_plan_init(&plan, page, &rule).code == RPC_OK);
    return plan;
}

/* Gateways can be chained, so merging a merged reply must change nothing. */
static void check_merge(struct merge_plan plan, struct text reply, bool is_valid) {
    struct string merged = {0}, again = {0};
    struct status status = merge_apply(&plan, (struct text[]){reply, reply}, 2, &merged);
    struct text result = string_text(&merged);
    if (fuzz_succeeded(status, status.code == RPC_OUT_OF_RANGE ? status.code : RPC_INTERNAL)) {
        CHECK(is_valid);
        CHECK(count_items(result) == size_min(plan.top_k, 2 * count_items(reply)));
        CHECK(merge_apply(&plan, &result, 1, &again).code == RPC_OK);
    }
    CHECK_SAME(result, string_text(&again));
    string_fini(&merged);
    string_fini(&again);
}

void fuzz_one(struct text input) {
    const struct proto_message *type = mapping_take_type(&input);
    struct merge_plan plan = choose_plan(fuzz_take_byte(&input));
    bool is_valid = check_fields(input);
    CHECK(!mapping_check_wire(type, input) || is_valid);
    check_merge(plan, input, is_valid);
}
