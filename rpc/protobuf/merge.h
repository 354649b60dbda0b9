/* The `{top_k, field, by, order, sum}` merge of a fan-out's replies, done on their wire bytes.
 * Any thread may call these, and many may share one plan. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/protobuf/descriptor.h"

enum { MERGE_MAX_SUMS = 32 };

/* A merge as it is configured. A field goes by either of its names. All of this is borrowed. */
struct merge_rule {
    size_t top_k; /* Zero means no ranking, and then the next three are ignored. */
    struct text field, by;
    bool is_ascending;
    const struct text *sums;
    size_t sum_count;
};

/* A plain value with nothing to free. It points into the type's pool, which must outlive it. */
struct merge_plan {
    const struct proto_message *type;
    size_t top_k;
    const struct proto_field *field, *by;
    bool is_ascending;
    const struct proto_field *sums[MERGE_MAX_SUMS];
    size_t sum_count;
};

/* A name that is misspelt, or of the wrong type, is INVALID_ARGUMENT with those that would do. */
MUST_USE struct status merge_plan_init(struct merge_plan *plan, const struct proto_message *type,
                                       const struct merge_rule *rule);

/* Appends one message: the replies joined, with only the best `top_k` entries of `field`, best
 * first, and with the totals of the sums. `replies` are in endpoint order, which breaks ties. NaN
 * ranks last in either order, as does a field that has presence and is not set. It takes O(n log k)
 * time for n entries, and O(k) memory.
 *
 * A total that its field cannot hold is OUT_OF_RANGE, a malformed reply INTERNAL, and a lack of
 * memory RESOURCE_EXHAUSTED. A failure leaves the string's contents as they were. */
MUST_USE struct status merge_apply(const struct merge_plan *plan, const struct text *replies,
                                   size_t reply_count, struct string *merged);
