/* The `{top_k, field, by, order, sum}` merge of a fan-out's replies, done on their wire bytes. Any
 * thread may call these functions, and threads may share a plan. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/protobuf/descriptor.h"

enum { MERGE_MAX_SUMS = 32 };

/* A merge as configured. Borrows its names, which may be JSON names or .proto names. */
struct merge_rule {
    size_t top_k; /* Zero means no ranking, and the next three fields are ignored. */
    struct text field, by;
    bool is_ascending;
    const struct text *sums;
    size_t sum_count;
};

/* A rule resolved against a type. It owns nothing, and the type's pool must outlive it. */
struct merge_plan {
    const struct proto_message *type;
    size_t top_k;
    const struct proto_field *field, *by;
    bool is_ascending;
    const struct proto_field *sums[MERGE_MAX_SUMS];
    size_t sum_count;
};

/* An unknown field, or a field of the wrong type, is INVALID_ARGUMENT with the valid choices. */
MUST_USE struct status merge_plan_init(struct merge_plan *plan, const struct proto_message *type,
                                       const struct merge_rule *rule);

/* Appends the concatenation of the replies, keeping only the best `top_k` entries of `field`, best
 * first, and adding up the `sums`. `replies` are in endpoint order, which breaks ties. NaN ranks
 * last in either order, as does an unset field that has presence. For n entries, the merge takes
 * O(n log k) time and O(k) memory.
 *
 * A total that overflows its field is OUT_OF_RANGE, a malformed reply is INTERNAL, and running out
 * of memory is RESOURCE_EXHAUSTED. A failure leaves the contents of `merged` unchanged. */
MUST_USE struct status merge_apply(const struct merge_plan *plan, const struct text *replies,
                                   size_t reply_count, struct string *merged);
