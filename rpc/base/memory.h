/* Allocation for the call path. A turn creates and ends calls by the thousand, which overflows
 * malloc's own cache of seven blocks a size; this one keeps up to 64 MiB for each thread.
 *
 * Under AddressSanitizer it keeps nothing, so that a use after free is still caught. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Uninitialised. NULL when memory runs out. */
__attribute__((malloc, alloc_size(1))) void *memory_allocate(size_t size);
/* Accepts NULL. Any thread may free a block. */
void memory_free(void *memory);
/* As realloc. */
void *memory_resize(void *memory, size_t size);

/* Whether this thread uses much less than it has lately. */
bool memory_has_surplus(void);
/* Frees the blocks that this thread has kept. If its use has stayed well below its peak since the
 * last trim, free pages go back to the kernel too. Call it before the thread ends. */
void memory_trim(void);
