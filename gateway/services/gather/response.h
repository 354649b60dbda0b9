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

/* Adds a Result. Unless `form` is BODY_NONE, its response comes last, and the caller must follow
 * with that many bytes. */
void gather_add_result(struct string *out, const struct gather_result *result, enum body_form form,
                       size_t response_length);

/* Opens an entry of GatherResponse.results, whose Result must follow. */
void gather_add_entry(struct string *out, size_t result_length);

void gather_add_counts(struct string *out, const struct container *container);

/* Replaces a failure's metadata with details: a GatherResponse with the counts and the first few
 * failures, which `describe` gives. With its message, it then takes 4 KiB at most. */
void gather_add_details(struct status *status, const struct container *container,
                        struct gather_result (*describe)(const struct member *member));
