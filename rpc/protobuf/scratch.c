#include "rpc/protobuf/scratch.h"

#include <stdlib.h>
#include <string.h>

static void *heap_items(const struct scratch *scratch) {
    return scratch->items == scratch->first_items ? NULL : scratch->items;
}

void scratch_fini(struct scratch *scratch) {
    free(heap_items(scratch));
}

bool scratch_grow(struct scratch *scratch, size_t count) {
    size_t capacity = size_max(scratch->count + count, 2 * scratch->capacity);
    void *old = heap_items(scratch);
    bool is_leaving_owner = !old;
    void *items = reallocarray(old, capacity, scratch->item_size);
    if (!items)
        return false;
    if (is_leaving_owner)
        memcpy(items, scratch->first_items, scratch->count * scratch->item_size);
    scratch->items = items;
    scratch->capacity = capacity;
    return true;
}

void scratch_sort(struct scratch *scratch, size_t first,
                  int (*compare)(const void *, const void *, void *argument), void *argument) {
    for (size_t i = first + 1; i < scratch->count; i++) {
        if (compare(scratch_at(scratch, i - 1), scratch_at(scratch, i), argument) > 0) {
            qsort_r(scratch_at(scratch, first), scratch->count - first, scratch->item_size, compare,
                    argument);
            return;
        }
    }
}
