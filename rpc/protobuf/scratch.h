/* A stack of equal-sized items. It starts in inline storage, usually on the C stack, and moves to
 * the heap when it outgrows that. It belongs to one thread, and must not be copied. */
#pragma once

#include "rpc/base/check.h"

#include <stdalign.h>
#include <stdbool.h>

struct scratch {
    void *items;  /* A push may move the items, so keep indexes rather than pointers. */
    size_t count; /* Decrease it to pop items. */
    size_t capacity, item_size;
    alignas(max_align_t) char first_items[1024];
};

static inline void scratch_init(struct scratch *scratch, size_t item_size) {
    scratch->items = scratch->first_items;
    scratch->count = 0;
    scratch->capacity = sizeof scratch->first_items / item_size;
    scratch->item_size = item_size;
}

void scratch_fini(struct scratch *scratch);

/* Makes room for `count` more items. */
MUST_USE bool scratch_grow(struct scratch *scratch, size_t count);

static inline void *scratch_at(const struct scratch *scratch, size_t index) {
    return (char *)scratch->items + index * scratch->item_size;
}

/* Adds `count` items for the caller to fill, and returns the first. NULL when memory runs out. */
static inline void *scratch_push(struct scratch *scratch, size_t count) {
    if (count > scratch->capacity - scratch->count && !scratch_grow(scratch, count))
        return NULL;
    scratch->count += count;
    return scratch_at(scratch, scratch->count - count);
}

/* Sorts the items from index `first` on. Items that are already sorted cost only one pass. */
void scratch_sort(struct scratch *scratch, size_t first,
                  int (*compare)(const void *, const void *, void *argument), void *argument);
