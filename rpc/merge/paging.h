/* Reads the page that a request asks for, and rewrites the request so that each shard returns all
 * of its entries up to the end of that page. Any thread may call these functions. */
#pragma once

#include "rpc/merge/merge.h"

struct paged_request {
    struct text body;  /* A protobuf message, or JSON. Absent if an HTTP body is not JSON. */
    struct text query; /* An HTTP request's query string, without the "?". */
    /* How many entries a gateway above needs, if its route has no limit field to set. Otherwise 0.
     */
    size_t min_end;

    /* The results. A string stays empty if that part of the request is unchanged. */
    struct merge_page page;
    struct string new_body, new_query;
};

static inline bool merge_plan_has_paging(const struct merge_plan *plan) {
    return plan->limit || plan->offset;
}

/* The page of a request that sets neither a limit nor an offset. */
static inline struct merge_page merge_default_page(const struct merge_plan *plan) {
    return (struct merge_page){.end = plan->default_limit ? plan->default_limit : plan->max_end};
}

/* A malformed request or a bad value is INVALID_ARGUMENT. The caller frees the new strings. */
MUST_USE struct status merge_read_page(const struct merge_plan *plan, size_t message_size,
                                       struct paged_request *request);
