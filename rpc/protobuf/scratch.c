#include "rpc/protobuf/scratch.h"

#include <stdlib.h>
#include <string.h>

void scratch_fini(struct scratch *scratch) {
    if (scratch->items != scratch->first_items)
        free(scratch->items);
}

bool scratch_grow(struct scratch *scratch, size_t count) {
    size_t capacity = size_max(scratch->count + count, 2 * scratch->capacity);
    bool is_inline = scratch->items == scratch->first_items;
    void *items = reallocarray(is_inline ? NULL : scratch->items, capacity, scratch->item_size);
    if (!items)
        return false;
    if (is_inline)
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
