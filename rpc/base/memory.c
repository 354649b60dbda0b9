#include "rpc/base/memory.h"

#include "rpc/base/check.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1 // NOLINT(bugprone-reserved-identifier): as gcc spells it.
#endif
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(MEMORY_KEEPS_NOTHING)
enum { STEP = 1, CLASSES = 1, KEPT_SIZE = 0 };
#else
enum { STEP = 32, CLASSES = 65, KEPT_SIZE = 64 << 20 };
#endif

/* A block of these sizes is a call or a stream, which has been free for long enough to have left
 * the cache, and is about to be filled. Smaller ones are mostly reused at once. */
enum { SMALLEST_COLD = 224, LARGEST_COLD = 704 };

struct block {
    union {
        size_t size;              /* While it is in use. */
        struct block *after_next; /* While it is kept: the block to prefetch when it is reused. */
    };
    struct block *next;
    alignas(max_align_t) char memory[];
};

static _Thread_local struct {
    struct block *blocks[CLASSES]; /* By size, in steps. */
    size_t size;
} kept;

/* What this thread has from malloc. A block that another thread frees is counted there. */
static _Thread_local struct {
    ptrdiff_t size;
    ptrdiff_t peak, recent_peak; /* Since pages were last returned; since the last trim. */
} taken;

/* Smaller falls in use are not worth the page faults of the next rise. */
static const ptrdiff_t surplus_size = 4 << 20;

static void note_taken(ptrdiff_t change) {
    taken.size += change;
    if (taken.size > taken.recent_peak)
        taken.recent_peak = taken.size;
    if (taken.size > taken.peak)
        taken.peak = taken.size;
}

OUT_OF_LINE static void free_block(struct block *block, size_t size) {
    note_taken(-(ptrdiff_t)size);
    free(block);
}

OUT_OF_LINE static void *allocate_new(size_t size) {
    if (size > SIZE_MAX / 2)
        return NULL;
    size = (size + STEP - 1) / STEP * STEP;
    struct block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    block->size = size;
    note_taken((ptrdiff_t)size);
    return block->memory;
}

void *memory_allocate(size_t size) {
    size_t class = (size + STEP - 1) / STEP;
    struct block *block = size <= (size_t)(CLASSES - 1) * STEP ? kept.blocks[class] : NULL;
    if (!block)
        return allocate_new(size);
    struct block *later = block->after_next;
    kept.blocks[class] = block->next;
    kept.size -= block->size = class * STEP;
    if (!later) /* To prefetch a null pointer costs a walk of the page tables. */
        return block->memory;
    __builtin_prefetch(later, 1);
    if (size >= SMALLEST_COLD)
        prefetch(later->memory, size_min(size, LARGEST_COLD));
    return block->memory;
}

void memory_free(void *memory) {
    if (!memory)
        return;
    struct block *block = CONTAINER_OF(memory, struct block, memory);
    size_t class = block->size / STEP;
    if (class >= CLASSES || kept.size + block->size > KEPT_SIZE) {
        free_block(block, block->size);
        return;
    }
    kept.size += block->size;
    block->next = kept.blocks[class];
    block->after_next = block->next ? block->next->next : NULL;
    kept.blocks[class] = block;
}

void *memory_resize(void *memory, size_t size) {
    size_t class = (size + STEP - 1) / STEP;
    if (memory && class >= CLASSES && size <= SIZE_MAX / 2) {
        struct block *block = CONTAINER_OF(memory, struct block, memory);
        if (!(block = realloc(block, sizeof *block + class * STEP)))
            return NULL;
        note_taken((ptrdiff_t)(class * STEP) - (ptrdiff_t)block->size);
        block->size = class * STEP;
        return block->memory;
    }
    void *resized = memory_allocate(size);
    if (resized && memory) {
        memcpy(resized, memory, size_min(size, CONTAINER_OF(memory, struct block, memory)->size));
        memory_free(memory);
    }
    return resized;
}

bool memory_has_surplus(void) {
    return taken.peak - (taken.size - (ptrdiff_t)kept.size) > surplus_size;
}

void memory_trim(void) {
    for (size_t class = 0; class < CLASSES; class ++) {
        for (struct block *block; (block = kept.blocks[class]);) {
            kept.blocks[class] = block->next;
            free_block(block, class * STEP);
        }
    }
    kept.size = 0;
    /* free() gives the kernel only the top of the heap, which one live block pins. */
    if (taken.peak - taken.recent_peak > surplus_size) {
        malloc_trim(0);
        taken.peak = taken.recent_peak;
    }
    taken.recent_peak = taken.size;
}
