/* A route's `merge` rules, as configured. They are the same for protobuf and for JSON replies.
 *
 * A path is field names joined by dots, and "." is the value itself. With `each`, a path into the
 * reply starts at an entry of that list, unless it is a reducer's and begins with "/". An unused
 * path is absent. */
#pragma once

#include "rpc/base/text.h"

enum { MERGE_MAX_KEYS = 8, MERGE_MAX_WITH = 16, MERGE_MAX_REDUCERS = 32, MERGE_MAX_PATH = 16 };

/* What becomes of one field of the replies. */
enum merge_action {
    MERGE_SUM,
    MERGE_MAX,
    MERGE_MIN,
    MERGE_ANY,
    MERGE_ALL,
    MERGE_LAST,
    MERGE_REDUCER_COUNT,
    MERGE_NESTED = MERGE_REDUCER_COUNT, /* Merge its members, some of which have rules. */
    MERGE_EACH,                         /* Merge its entries position by position. */
    MERGE_RANKED,                       /* Keep the entries that are on the page. */
};

/* What a JSON string stands for. Protobuf's JSON writes 64-bit integers, times and bytes as
 * strings. */
enum merge_text_form { MERGE_AS_TEXT, MERGE_AS_NUMBER, MERGE_AS_TIME, MERGE_AS_BYTES };

struct merge_sort_key {
    struct text path; /* Within an entry of `field`; or, with `with`, the path of one array. */
    bool is_ascending;
    enum merge_text_form form;
};

struct merge_reducer {
    enum merge_action action;
    struct text path;
};

/* The rules borrow their paths and arrays. */
struct merge_rules {
    struct text each;
    struct text field;       /* The list to rank. */
    const struct text *with; /* Arrays that are parallel to `field`. */
    const struct merge_sort_key *by;
    struct text unique; /* A path like those in `by`. */
    const struct merge_reducer *reducers;
    size_t with_count, by_count, reducer_count;
    bool keeps_last_of_others;

    struct text limit_from, offset_from; /* Paths into the request. */
    size_t default_limit;                /* Zero for as many entries as `max_end` allows. */
    size_t max_end;                      /* The largest offset plus limit, or zero for no bound. */
};
