/* Writes fangate.v1.Result and GatherResponse. */
#pragma once

#include "gateway/services/gather/fields.h"
#include "rpc/fanout/container.h"

struct gather_result {
    size_t index;
    struct text target;
    const struct status *status;
    int64_t elapsed_ns;
    bool is_cancelled;
};

/* Adds the fields of a Result. Unless `form` is BODY_NONE, the last field is the response, and the
 * caller must add its `response_length` bytes next. */
void gather_add_result(struct string *out, const struct gather_result *result, enum body_form form,
                       size_t response_length);

void gather_add_counts(struct string *out, const struct container *container);

/* Replaces an error's trailers with status details: a GatherResponse with the counts and the first
 * few failures. The details and the status message take at most 4 KiB together. */
void gather_add_details(struct status *status, const struct container *container,
                        struct gather_result (*result_of)(const struct member *member));
