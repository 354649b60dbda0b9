/* An allocator for objects that are freed together. A zeroed arena is empty. */
#pragma once

#include "rpc/base/text.h"

struct arena {
    struct arena_block *blocks;
    size_t room; /* Free bytes in the first block. */
};

void arena_fini(struct arena *arena);

/* Returns a zeroed array, aligned for any type, or NULL when memory runs out. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
/* Returns a copy that ends in NUL, or NULL when memory runs out. */
char *arena_copy(struct arena *arena, struct text text);
