#include "tls/reserve.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SMALLEST = 32, CLASSES = 16 }; /* Each class is twice the size of the last. */

struct block {
    size_t class;
    struct block *next; /* Links the free list. */
    alignas(max_align_t) char memory[];
};

static struct {
    pthread_mutex_t lock;
    struct block *free[CLASSES];
    size_t used;
} reserve = {.lock = PTHREAD_MUTEX_INITIALIZER};

static alignas(max_align_t) char space[TLS_RESERVE_SIZE];
static _Thread_local size_t uses;

static size_t size_of(size_t class) {
    return (size_t)SMALLEST << class;
}

static void *take_block(size_t size) {
    size_t class = 0;
    while (size_of(class) < size)
        if (++class == CLASSES)
            return NULL;
    size_t span = sizeof(struct block) + size_of(class);
    pthread_mutex_lock(&reserve.lock);
    struct block *block = reserve.free[class];
    if (block) {
        reserve.free[class] = block->next;
    } else if (span <= sizeof space - reserve.used) {
        block = (struct block *)(space + reserve.used);
        block->class = class;
        reserve.used += span;
    }
    pthread_mutex_unlock(&reserve.lock);
    uses++;
    return block ? block->memory : NULL;
}

/* Returns NULL if `memory` came from malloc. */
static struct block *block_of(void *memory) {
    bool is_reserved = (uintptr_t)memory - (uintptr_t)space < sizeof space;
    return is_reserved ? (struct block *)memory - 1 : NULL;
}

static void *allocate(size_t size, const char *file, int line) {
    void *memory = size ? malloc(size) : NULL;
    return memory || !size ? memory : take_block(size);
}

static void release(void *memory, const char *file, int line) {
    struct block *block = block_of(memory);
    if (!block) {
        free(memory);
        return;
    }
    pthread_mutex_lock(&reserve.lock);
    block->next = reserve.free[block->class];
    reserve.free[block->class] = block;
    pthread_mutex_unlock(&reserve.lock);
}

static void *resize(void *memory, size_t size, const char *file, int line) {
    void *resized = allocate(size, file, line);
    if (resized && memory) {
        const struct block *block = block_of(memory);
        size_t old_size = block ? size_of(block->class) : malloc_usable_size(memory);
        memcpy(resized, memory, size < old_size ? size : old_size);
    }
    if (resized || !size)
        release(memory, file, line);
    return resized;
}

void tls_reserve_install(void) {
    CRYPTO_set_mem_functions(allocate, resize, release);
}

size_t tls_reserve_uses(void) {
    return uses;
}
