/* Merges a fan-out's replies by a plan, directly on their protobuf or JSON bytes. Any thread may
 * call these functions. */
#pragma once

#include "rpc/merge/plan.h"

/* The positions to keep of the ranked entries: from `offset` to just before `end`. */
struct merge_page {
    size_t offset, end;
};

/* Writes the merged reply to `out`, which must be empty. `replies` are in endpoint order, which
 * breaks ties. Fields without a rule are merged as protobuf does: lists are joined, objects are
 * merged, and the last scalar wins. Working memory is bounded by a multiple of `message_size`.
 *
 * Merging a single reply validates it, and drops the entries that no page can need. Results can be
 * merged again, so gateways can form a tree.
 *
 * A malformed reply is INTERNAL, and a sum that overflows is OUT_OF_RANGE. A number that several
 * replies set, and no rule covers, is FAILED_PRECONDITION. A failure leaves `out` empty. */
MUST_USE struct status merge_apply(const struct merge_plan *plan, struct merge_page page,
                                   const struct text *replies, size_t reply_count,
                                   size_t message_size, struct string *out);
