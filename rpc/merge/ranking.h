/* Selects the best rows of a plan's columns. For n rows of which it keeps k, that takes O(n log k)
 * time and O(k) memory, apart from the `with` arrays of one reply. Private to rpc/merge/. */
#pragma once

#include "rpc/merge/format.h"

struct ranking {
    struct merger *merger;
    size_t keep;
    struct scratch rows;

    /* The rest is private. */
    struct scratch parallel; /* The entries of one reply's `with` arrays, end to end. */
    size_t parallel_length;  /* The length of each of those arrays. */
    size_t position;         /* Of the next row, within its reply. */
    size_t sequence;         /* Of the next row, among all replies. */
    bool is_full;            /* The first `keep` rows are sorted. A worse row is dropped. */
};

void ranking_init(struct ranking *ranking, struct merger *merger, size_t keep);
void ranking_fini(struct ranking *ranking);

/* Replaces `rows` with the best rows within `scopes`, best first. Ties keep their order. */
void ranking_select(struct ranking *ranking, const struct item *scopes, size_t count);

/* Returns one entry of a selected row, as it was encoded. */
struct text ranking_entry(const struct ranking *ranking, size_t row, size_t column);
