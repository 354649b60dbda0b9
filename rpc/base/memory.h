/* Allocation for the call path. A turn creates and ends calls by the thousand, which overflows
 * malloc's own cache of seven blocks a size; this one keeps up to 64 MiB for each thread.
 *
 * Under AddressSanitizer it keeps nothing, so that a use after free is still caught. */
#pragma once

#include <stddef.h>

/* Uninitialised. NULL when memory runs out. */
__attribute__((malloc, alloc_size(1))) void *memory_allocate(size_t size);
/* Accepts NULL. Any thread may free a block. */
void memory_free(void *memory);
/* As realloc. */
void *memory_resize(void *memory, size_t size);

/* How many bytes of free blocks this thread has. */
size_t memory_kept(void);
/* Gives back what this thread has kept. Call it before the thread ends. */
void memory_trim(void);
