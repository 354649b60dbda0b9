/* Memory for things that are built together and freed together. A zeroed arena is empty. */
#pragma once

#include "rpc/base/text.h"

struct arena {
    struct arena_block *blocks;
    size_t room; /* Left in the first block. */
};

void arena_fini(struct arena *arena);

/* A zeroed array, aligned for any type. NULL when memory runs out. */
void *arena_allocate(struct arena *arena, size_t count, size_t size);
