#include "rpc/base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum { BLOCK_SIZE = 16 << 10, ALIGNMENT = alignof(max_align_t) };

struct arena_block {
    struct arena_block *next;
    alignas(max_align_t) char bytes[];
};

void arena_fini(struct arena *arena) {
    for (struct arena_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (struct arena){0};
}

void *arena_allocate(struct arena *arena, size_t count, size_t size) {
    if (__builtin_mul_overflow(count, size, &size) || size > SIZE_MAX / 2)
        return NULL;
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->blocks || size > arena->room) {
        size_t room = size_max(size, BLOCK_SIZE);
        struct arena_block *block = calloc(1, sizeof *block + room);
        if (!block)
            return NULL;
        block->next = arena->blocks;
        *arena = (struct arena){.blocks = block, .room = room};
    }
    arena->room -= size;
    return arena->blocks->bytes + arena->room;
}

char *arena_copy(struct arena *arena, struct text text) {
    char *copy = arena_allocate(arena, text.length + 1, 1);
    return copy && text.length ? memcpy(copy, text.data, text.length) : copy;
}
