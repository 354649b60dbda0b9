#include "engine/models/onnx/allocator.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

enum {
    PADDING = 64, /* Some kernels read a little past the end of a tensor. */
    /* malloc maps a large block anew each time, and faulting in its pages would slow every run. So
     * each thread keeps its latest blocks. */
    MAX_CACHED_BLOCKS = 32,
    MAX_CACHED_SIZE = 64 << 20,
};

struct block {
    void *allocation;
    size_t size;
    alignas(TENSOR_ALIGNMENT) char bytes[];
};

/* The allocator's callbacks get no context, so the run is found through its thread. */
static _Thread_local struct {
    bool is_running, has_refused;
    struct run_limits limits;
    size_t held, borrowed; /* `borrowed` is the most by which `held` has exceeded the share. */
} run;

static _Thread_local struct {
    struct block *blocks[MAX_CACHED_BLOCKS]; /* Oldest first. */
    size_t count, size;
} cache;

static atomic_size_t all_borrowed;
static pthread_key_t cache_key; /* Only its destructor is used. */
static void (*throw_exception)(void);

/* The cache. */

static struct block *cache_take(size_t index) {
    struct block *block = cache.blocks[index];
    memmove(&cache.blocks[index], &cache.blocks[index + 1],
            (--cache.count - index) * sizeof(void *));
    cache.size -= block->size;
    return block;
}

static struct block *cache_find(size_t size) {
    for (size_t i = cache.count; i-- > 0;)
        if (cache.blocks[i]->size >= size && cache.blocks[i]->size <= size + size / 4)
            return cache_take(i);
    return NULL;
}

static void cache_add(struct block *block) {
    if (cache.count == MAX_CACHED_BLOCKS)
        free(cache_take(0)->allocation);
    cache.blocks[cache.count++] = block;
    cache.size += block->size;
    while (cache.size > size_min(MAX_CACHED_SIZE, run.limits.share))
        free(cache_take(0)->allocation);
}

static void cache_clear(void *unused) {
    while (cache.count)
        free(cache_take(0)->allocation);
}

/* Limits. */

static bool may_hold(size_t size) {
    size_t allowed = run.limits.share + run.borrowed;
    if (size <= allowed)
        return true;
    size_t more = size - allowed;
    run.borrowed += more;
    if (atomic_fetch_add(&all_borrowed, more) + more <= run.limits.total - run.limits.share)
        return true;
    run.borrowed -= more;
    atomic_fetch_sub(&all_borrowed, more);
    return false;
}

void onnx_allocator_begin_run(struct run_limits limits) {
    run.is_running = pthread_setspecific(cache_key, &cache) == 0;
    run.has_refused = false;
    run.limits = limits;
    run.held = run.borrowed = 0;
}

bool onnx_allocator_has_refused(void) {
    return run.has_refused;
}

void onnx_allocator_end_run(void) {
    run.is_running = false;
    if (run.borrowed)
        atomic_fetch_sub(&all_borrowed, run.borrowed);
}

/* The allocator. */

static struct block *block_new(size_t size) {
    char *allocation = malloc(TENSOR_ALIGNMENT + sizeof(struct block) + size + PADDING);
    if (!allocation)
        return NULL;
    struct block *block = (void *)(allocation + -(uintptr_t)allocation % TENSOR_ALIGNMENT);
    block->allocation = allocation;
    block->size = size;
    return block;
}

static struct block *allocate_in_run(size_t size) {
    if (size > run.limits.total || !may_hold(run.held + size)) {
        run.has_refused = true;
        return NULL;
    }
    struct block *block = cache_find(size);
    if (block || (block = block_new(size)))
        run.held += block->size;
    return block;
}

static void *allocate(OrtAllocator *allocator, size_t size) {
    struct block *block = run.is_running        ? allocate_in_run(size)
                          : size < SIZE_MAX / 2 ? block_new(size)
                                                : NULL;
    if (block)
        return block->bytes;
    throw_exception();
    return NULL;
}

static void release(OrtAllocator *allocator, void *bytes) {
    if (!bytes)
        return;
    struct block *block = CONTAINER_OF(bytes, struct block, bytes);
    if (run.is_running) {
        run.held -= size_min(run.held, block->size);
        cache_add(block);
    } else {
        free(block->allocation);
    }
}

static const OrtMemoryInfo *describe(const OrtAllocator *allocator) {
    return onnx_cpu_memory;
}

OrtAllocator *onnx_allocator(void) {
    static OrtAllocator allocator = {.version = ONNX_API_VERSION,
                                     .Alloc = allocate,
                                     .Free = release,
                                     .Info = describe,
                                     .Reserve = allocate};
    return &allocator;
}

OrtAllocator *onnx_allocator_init(void (*throw_bad_alloc)(void)) {
    throw_exception = throw_bad_alloc;
    CHECK(pthread_key_create(&cache_key, cache_clear) == 0);
    return onnx_allocator();
}
